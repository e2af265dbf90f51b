//! Metrics and health checks.

use crate::http::*;
use crate::steps::*;

/// Each of `samples` must be a line of the metrics, after the prefix.
#[track_caller]
fn assert_samples(http: &Http, samples: &[&str]) {
    let metrics = http.get("/metrics").expect(200);
    assert!(metrics["content-type"].starts_with("text/plain; version=0.0.4"));
    for sample in samples {
        assert_mentions(metrics.text(), &[&format!("\nstompede_{sample}\n")]);
    }
}

#[test]
fn metrics_follow_what_becomes_of_messages() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["done", "dead", "retried", "out"]);
    broker.publish([Frame::send(TOPIC, "unheard"), Frame::send(QUEUE, "job").with(DELAY, HOUR)]);
    let mut worker = broker.worker(QUEUE, &[]);
    let [done, dead, retried, _] = worker.expect(["done", "dead", "retried", "out"]);
    worker.ack(&done);
    reject(&mut worker, &dead);
    retry_in(&mut worker, &retried, HOUR);
    assert_samples(
        &Http::of(&broker),
        &[
            "messages 3",
            "jobs 1",
            "retries 1",
            "dead_letters 1",
            "in_flight_messages 1",
            "acknowledged_total 1",
            r#"removed_total{reason="unrouted"} 1"#,
            r#"queue_messages{destination="/queue/work",subscription=""} 2"#,
            r#"queue_consumers{destination="/queue/work",subscription=""} 1"#,
            r#"queue_enqueued_total{destination="/queue/work",subscription=""} 4"#,
            r#"queue_dead_lettered_total{destination="/queue/work",subscription=""} 1"#,
            r#"queue_holds_dead_letters{destination="/queue/ActiveMQ.DLQ",subscription=""} 1"#,
        ],
    );
}

#[test]
fn a_durable_subscription_has_a_series() {
    let broker = Broker::start();
    broker.durable("app", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["a"]);
    assert_samples(
        &Http::of(&broker),
        &[r#"queue_messages{destination="/topic/news",subscription="app:archive"} 1"#],
    );
}

#[test]
fn only_the_thousand_fullest_queues_are_labelled() {
    let broker = Broker::start();
    broker.publish((0..1010).map(|number| Frame::send(&format!("/queue/q{number}"), "")));
    broker.publish_texts(QUEUE, &["a", "b"]);
    let metrics = Http::of(&broker).get("/metrics");
    assert_eq!(metrics.text().matches("\nstompede_queue_messages{").count(), 1000);
    assert_mentions(metrics.text(), &["\nstompede_unlabelled_queues 11\n", QUEUE]);
}

#[test]
fn once_users_exist_metrics_need_a_login_and_health_checks_do_not() {
    let broker = Broker::with_config(&user("app", ""));
    let http = Http::of(&broker);
    assert!(http.get("/metrics").expect(401)["www-authenticate"].starts_with("Basic "));
    assert_samples(&http.by("app"), &["connections 0"]);
    for probe in ["/healthz", "/readyz"] {
        http.with("Host", "broker.cluster.test").get(probe).expect(200);
    }
}
