use std::thread;

use itertools::Itertools;
use stomp_spec_tests::Postgres;
use tokio::runtime::Runtime;

use super::*;

/// A lease so long that no renewal disturbs a test.
const LONG_LEASE: Duration = Duration::from_secs(3600);

/// A PostgreSQL server of the test's own, and a runtime for its clients.
pub struct TestDatabase {
    runtime: Runtime,
    postgres: Postgres,
}

impl TestDatabase {
    pub fn new() -> Self {
        Self { runtime: Runtime::new().unwrap(), postgres: Postgres::start() }
    }

    pub fn take_over(&self) -> (Lease, PostgresStore) {
        self.take_over_for(LONG_LEASE)
    }

    fn take_over_for(&self, time: Duration) -> (Lease, PostgresStore) {
        let lease = self.runtime.block_on(self.candidate(time).win()).unwrap();
        let _entered = self.runtime.enter();
        let store = PostgresStore::new(&lease);
        (lease, store)
    }

    fn candidate(&self, time: Duration) -> Candidate {
        // Rename the sessions, because brokers must recognise each other's under any name.
        let url = format!("{}?application_name=renamed", self.postgres.url());
        Candidate::new(Server::new(&Url::parse(&url, None, &|_| None).unwrap(), time).unwrap())
    }

    fn end_lease(&self) {
        self.postgres.ask("UPDATE stompede_lease SET expires = now()");
    }
}

fn put(key: &str, value: u8) -> Writes {
    [(key.into(), Some(vec![value]))].into()
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn of_many_that_start_at_once_one_gets_the_lease() {
    let database = TestDatabase::new();
    let mut candidates: Vec<_> = (0..8).map(|_| database.candidate(LONG_LEASE)).collect();
    let outcomes = database
        .runtime
        .block_on(futures_util::future::join_all(candidates.iter_mut().map(Candidate::try_to_win)));
    let (leases, refusals): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
    assert!(
        leases.len() == 1 && refusals.iter().all(|refusal| matches!(refusal, Error::Leased)),
        "{refusals:?}"
    );

    leases.into_iter().for_each(|lease| database.runtime.block_on(lease.release()));
    assert!(database.runtime.block_on(candidates[0].try_to_win()).is_ok());
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_deposed_store_neither_writes_nor_reads_even_before_it_knows() {
    let database = TestDatabase::new();
    let (old_lease, mut old) = database.take_over();
    let epoch = old.acquire(0).unwrap();
    old.commit(put("a", 1)).unwrap();
    database.end_lease();
    let (_lease, mut new) = database.take_over();
    new.commit(put("b", 2)).unwrap();

    let outcomes = [
        old.get(b"a").map(drop),
        old.keys(key::all(), 1).map(drop),
        old.scan(key::all(), &mut |_, _| panic!("it has read")),
        old.commit([(b"a".into(), None), (b"c".into(), Some(vec![3]))].into()),
        old.acquire(0).map(drop),
    ];
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Deposed))), "{outcomes:?}");
    assert!(!old_lease.ended.is_cancelled());
    assert_eq!(new.keys(key::all(), 9).unwrap(), [b"a", b"b"]);
    assert!(new.acquire(0).unwrap() > epoch);
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_commit_waits_for_its_sync_and_is_repeated_if_its_answer_is_lost() {
    let database = TestDatabase::new();
    let (_lease, mut store) = database.take_over();
    database.postgres.hold_commits(true);
    thread::scope(|scope| {
        let commit = scope.spawn(|| store.commit(put("a", 1)));
        let first = database.postgres.held_commit();
        database.postgres.ask(&format!("SELECT pg_terminate_backend({first}, 10000)"));
        assert_eq!(database.postgres.ask("SELECT count(*) FROM stompede_data"), "1");
        assert!(database.postgres.held_commit() != first && !commit.is_finished());
        database.postgres.hold_commits(false);
        commit.join().unwrap().unwrap();
    });
    store.commit(put("b", 2)).unwrap();
    assert_eq!(
        database.postgres.ask("SELECT commits, count(*) FROM stompede_fence, stompede_data GROUP BY 1"),
        "2|2"
    );
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_database_that_has_lost_a_commit_is_found_out() {
    let database = TestDatabase::new();
    let (_lease, mut store) = database.take_over();
    (1..3).for_each(|value| store.commit(put("a", value)).unwrap());
    // Set the count back, as a failover to a lagging replica would.
    database.postgres.ask("UPDATE stompede_fence SET commits = 1");
    assert!(
        matches!(store.commit(put("a", 3)), Err(Error::Unavailable(reason)) if reason.contains("lost commits"))
    );
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_broker_that_stands_still_in_a_transaction_does_not_hold_up_the_next() {
    let database = TestDatabase::new();
    let (_old_lease, mut old) = database.take_over();
    old.commit(put("a", 1)).unwrap();
    let outcome = old.replace_with(|mut old| {
        old.commit(put("b", 2))?;
        database.end_lease();
        let (_lease, new) = database.take_over_for(DEFAULT_LEASE);
        assert_eq!(new.keys(key::all(), 9)?, [b"a"]);
        Ok::<_, Error>(())
    });
    assert!(outcome.is_err());
    assert_eq!(database.postgres.ask("SELECT encode(key, 'escape') FROM stompede_data"), "a");
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_commit_of_many_statements_is_whole_or_nothing() {
    let database = TestDatabase::new();
    let (_lease, mut store) = database.take_over();
    database.postgres.ask("ALTER TABLE stompede_data ADD CHECK (key <> 'c')");
    let writes = ["a", "b", "c"].map(|key| (key.into(), Some(vec![1; 9 << 20])));
    assert!(
        matches!(store.commit(writes.into()), Err(Error::Unavailable(reason)) if reason.contains("constraint"))
    );
    assert_eq!(database.postgres.ask("SELECT count(*) FROM stompede_data"), "0");
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_host_that_accepts_and_says_nothing_is_passed_over() {
    let (database, mute) = (TestDatabase::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = database.postgres.url_at(&format!("{},127.0.0.1", mute.local_addr().unwrap()));
    let server = Server::new(&Url::parse(&url, None, &|_| None).unwrap(), DEFAULT_LEASE).unwrap();
    assert!(database.runtime.block_on(Candidate::new(server).try_to_win()).is_ok());
}
