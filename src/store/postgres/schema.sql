-- Two brokers may start at once.
SELECT pg_advisory_xact_lock(hashtext('stompede'));

-- Which broker is active, and until when.
CREATE TABLE IF NOT EXISTS stompede_lease (holder text NOT NULL, expires timestamptz NOT NULL);
INSERT INTO stompede_lease SELECT '', '-infinity' WHERE NOT EXISTS (SELECT FROM stompede_lease);

-- Which broker may read and write. It is not in the lease's row, so that no commit holds up a renewal.
CREATE TABLE IF NOT EXISTS stompede_fence (holder text NOT NULL, epoch bigint NOT NULL, commits bigint NOT NULL);
INSERT INTO stompede_fence SELECT '', 0, 0 WHERE NOT EXISTS (SELECT FROM stompede_fence);

CREATE TABLE IF NOT EXISTS stompede_data (key bytea PRIMARY KEY, value bytea NOT NULL);
-- Most values are soon deleted, and not worth compressing.
ALTER TABLE stompede_data ALTER value SET STORAGE EXTERNAL;
