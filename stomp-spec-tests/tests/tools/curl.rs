//! REST messaging by `curl`.

use std::process::Command;

use stomp_spec_tests::{Broker, Launch, PATIENCE};

use crate::run::Run;
use crate::support::*;

pub fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", url]);
    command.args(["--max-time", &PATIENCE.as_secs().to_string()]);
    command
}

pub fn curl_at(broker: &Broker, path: &str) -> Command {
    curl(&format!("http://{}{path}", broker.address_of("HTTP")))
}

#[test]
#[ignore = "needs curl"]
fn it_sends_a_form_and_receives_its_body() {
    let broker = Broker::start();
    curl_at(&broker, "/api/message/work?type=queue")
        .args(["--data-urlencode", "body=héllo & good-bye", "--data", "colour=red"])
        .prints("Message sent");
    let answer = curl_at(&broker, "/api/message/work?type=queue").arg("--include").succeeds();
    assert_mentions(&answer, &["200 OK", "colour: red\r\n", "\r\n\r\nhéllo & good-bye"]);
    curl_at(&broker, "/api/message/work?readTimeout=1").args(["--write-out", "%{http_code}"]).prints("204");
}

#[test]
#[ignore = "needs curl"]
fn it_sends_and_receives_a_large_file() {
    let broker = Broker::start();
    // Above a megabyte, curl asks for "100 Continue" first.
    let file: Vec<u8> = (0..=255).cycle().take(2 << 20).collect();
    curl_at(&broker, "/api/message/work")
        .args(["--data-binary", "@-", "--header", "content-type: application/octet-stream"])
        .input(&file)
        .succeeds();
    assert!(curl_at(&broker, "/api/message/work").args(["--request", "DELETE"]).bytes() == file);
}

#[test]
#[ignore = "needs curl"]
fn it_logs_in_and_schedules() {
    let broker =
        Launch::on_free_port().env("STOMPEDE_USER", "app").env("STOMPEDE_PASSWORD", "s3:cret").start();
    let schedule = || curl_at(&broker, "/api/message/work?AMQ_SCHEDULED_DELAY=1h");
    schedule().args(["--data", "body=later"]).fails_with(&["401"]);
    schedule().args(["--data", "body=later", "--user", "app:s3:cret", "--anyauth"]).succeeds();
    let jobs = curl_at(&broker, "/api/admin/jobs").args(["--user", "app:s3:cret"]).json_lines();
    assert_eq!(jobs[0]["items"][0]["body"], "later");
}
