//! The machine's clock is set while the broker runs. libfaketime does that for the one process.

use std::fs;

use stomp_spec_tests::poll;
use tempfile::TempDir;

use crate::steps::*;

#[test]
#[ignore = "needs libfaketime"]
fn jobs_retries_and_expiry_go_on_after_the_clock_has_been_a_day_ahead() {
    for restarts in [false, true] {
        let directory = TempDir::new().unwrap();
        let (offset, draft) = (directory.path().join("offset"), directory.path().join("draft"));
        let set_clock = |text| fs::write(&draft, text).and_then(|()| fs::rename(&draft, &offset)).unwrap();
        set_clock("+0");
        let mut broker = Launch::on_free_port()
            .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
            .env("FAKETIME_TIMESTAMP_FILE", offset.to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .start();
        let await_log = |broker: &Broker, words| poll(words, || broker.log().contains(words).then_some(()));
        broker.publish([
            Frame::send("/queue/cron", "").with("AMQ_SCHEDULED_CRON", "* * * * * *"),
            Frame::send("/queue/period", "").with(PERIOD, 500).with(REPEAT, -1),
            Frame::send("/queue/later", "").with(DELAY, "25h"),
            Frame::send("/queue/expiry", "").with("expiration", HOUR),
            Frame::send("/queue/expiry", "stays"),
            Frame::send("/queue/retry", ""),
        ]);

        set_clock("+1d");
        await_log(&broker, "the clock has been set forward");
        let mut worker = broker.worker("/queue/retry", &[]);
        let failed = worker.message();
        retry_in(&mut worker, &failed, 2000);
        worker.disconnect();
        restarts.then(|| broker.kill());
        set_clock("+0");
        if restarts {
            broker.start_again()
        } else {
            await_log(&broker, "the clock has been set back")
        }

        let corrected = now();
        broker.publish([Frame::send("/queue/expiry", "").with("expiration", 100).with("persistent", true)]);
        for queue in ["/queue/retry", DEAD_LETTERS] {
            broker.listener(queue, &[]).message();
        }
        for queue in ["/queue/cron", "/queue/period"] {
            let mut consumer = broker.listener(queue, &[]);
            // Its backlog comes at once, so only a firing can come this much later.
            while now() < corrected + 4000 {
                consumer.message();
            }
            consumer.message();
        }
        await_log(&broker, "moved up jobs and retries");
        broker.expect_queued("/queue/later", []);
    }
}
