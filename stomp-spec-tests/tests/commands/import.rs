//! What `import` and `export` accept and refuse.

use tempfile::TempDir;

use crate::run::{Run, ask, export_from, import_into, restore};
use crate::steps::*;

/// Written out here, so that a change of the format fails a test.
const EXPORT: &str = r#"{"stompede":{"export":1,"epoch":3}}
{"queue":{"name":"/queue/work"}}
{"message":{"id":"2-1","destinations":["/queue/work"],"timestamp_us":1000,"priority":4,"body":"a"}}
{"message":{"destinations":["/queue/work"],"timestamp_us":2000,"priority":4,"body_base64":"Yg=="}}
{"end":{}}
"#;

#[test]
fn the_sends_of_a_committed_transaction_survive_an_export_and_then_enter_their_queues() {
    let text = EXPORT.replace(r#"{"queue":{"name":"/queue/work"}}"#, r#"{"transaction":{}}"#);
    let directory = TempDir::new().unwrap();
    import_into(directory.path(), text).succeeds();
    let (salvage, mut check) = (directory.path().join("salvage"), stomp_spec_tests::stompede());
    check.arg("check").arg("--data-dir").arg(directory.path()).arg("--salvage").arg(&salvage).succeeds();
    for export in [export_from(directory.path()).succeeds(), std::fs::read_to_string(salvage).unwrap()] {
        assert!(export.contains(r#"{"transaction":{}}"#), "{export}");
        restore(export).expect_queued(QUEUE, ["a", "b"]);
    }
}

#[test]
fn an_export_that_an_editor_has_saved_imports_the_same() {
    for text in [
        EXPORT.to_owned(),
        format!("\u{feff}{EXPORT}"),
        EXPORT.replace('\n', "\r\n"),
        format!("\n{}", EXPORT.replace('\n', "\n \n\n")),
        EXPORT.trim_end().to_owned(),
        format!("\u{feff}\r\n{}", EXPORT.replace('\n', "\u{a0}\r\n\r\n\t")),
    ] {
        let [first, _] = restore(text).expect_queued(QUEUE, ["a", "b"]);
        assert_headers(&first, &[("message-id", "2-1"), ("timestamp", "1")]);
    }
}

#[test]
fn a_fraction_keeps_its_last_digit() {
    let setting = r#""multiplier":31.245270191439438"#;
    let text = EXPORT.replace(r#""body":"a""#, &format!(r#""redelivery":{{{setting}}},"body":"a""#));
    let export = ask(&restore(text), &["export"]).succeeds();
    assert!(export.contains(setting), "{export}");
}

#[test]
fn a_faulty_export_imports_nothing_and_names_its_line() {
    let directory = TempDir::new().unwrap();
    let up_to = |text| EXPORT[..EXPORT.find(text).unwrap()].to_owned();
    let expiring_at = |instant| EXPORT.replace("2000", &format!(r#"2000,"expires_us":{instant}"#));
    for (text, words) in [
        (String::new(), &["empty"][..]),
        (up_to(r#"{"end""#), &["line 4", "cut short"]),
        (up_to("Yg=="), &["line 4"]),
        (EXPORT.repeat(2), &["line 6", "follows"]),
        (EXPORT.replace(r#""export":1"#, r#""export":2"#), &["line 1", "newer"]),
        (EXPORT.replace(r#"{"queue":{"name":"/queue/work"}}"#, ""), &["line 3", "follow its queue"]),
        (EXPORT.replace(r#""name":"/queue/work""#, r#""name":"/topic/news""#), &["line 2", "/topic/news"]),
        (EXPORT.replace("2-1", "4-1"), &["line 3", "4-1"]),
        (EXPORT.replace(r#""priority":4"#, r#""priority":10"#), &["line 3", "priority"]),
        (EXPORT.replace(r#""body""#, r#""bodi""#), &["line 3", "bodi"]),
        (EXPORT.replace("Yg==", "?"), &["line 4", "body_base64"]),
        (EXPORT.replace("Yg==", "?").replace('\n', "\r\n\r\n"), &["line 7", "body_base64"]),
        (EXPORT.replace("2000", r#""2000""#), &["line 4", "message.timestamp_us"]),
        (EXPORT.replace('{', "{\n"), &["line 1", "one whole JSON object"]),
        (EXPORT.replace('\n', "\r"), &["line 1", "LF or CRLF"]),
        (expiring_at("1800000000"), &["line 4", "expires_us", "like seconds"]),
        (expiring_at("1800000000000"), &["line 4", "expires_us", "like milliseconds"]),
        (expiring_at("1800000000000000000"), &["line 4", "expires_us", "like nanoseconds"]),
        (EXPORT.chars().flat_map(|character| [character, '\0']).collect(), &["line 1", "UTF-16"]),
    ] {
        import_into(directory.path(), text).fails_with(&[words, &["imported nothing"]].concat());
    }
    let latin_1 = Vec::from_iter(EXPORT.replace(r#""a""#, r#""é""#).chars().map(|character| character as u8));
    import_into(directory.path(), latin_1).fails_with(&["line 3", "not UTF-8"]);
    assert_eq!(export_from(directory.path()).json_lines().len(), 2);
    import_into(directory.path(), EXPORT).succeeds();
}

#[test]
fn a_fault_behind_megabytes_of_good_lines_imports_none_of_them() {
    let directory = TempDir::new().unwrap();
    let text = EXPORT.replace(r#""a""#, &format!("\"{}\"", "a".repeat(5 << 20))).replace("Yg==", "?");
    import_into(directory.path(), text).fails_with(&["line 4"]);
    assert_eq!(export_from(directory.path()).json_lines().len(), 2);
}

#[test]
fn a_directory_in_use_is_refused() {
    let broker = Broker::start();
    import_into(&broker.data_dir(), EXPORT).fails_with(&["imported nothing"]);
    export_from(&broker.data_dir()).fails_with(&["leave out --data-dir"]);
    broker.expect_queued(QUEUE, []);
}

#[test]
fn a_directory_that_holds_anything_is_refused() {
    for frame in [
        Frame::send(QUEUE, "a"),
        Frame::send(QUEUE, "job").with(DELAY, HOUR),
        subscribe_durably(ARCHIVE, TOPIC),
    ] {
        let mut broker = Broker::start();
        broker.client_named("billing").request(frame);
        assert!(broker.terminate().success());
        import_into(&broker.data_dir(), EXPORT).fails_with(&["already holds"]);
    }
}

#[test]
fn a_directory_whose_messages_have_all_been_taken_keeps_its_password() {
    let mut broker = Broker::start();
    broker.publish_texts(QUEUE, &["taken"]);
    broker.expect_queued(QUEUE, ["taken"]);
    assert!(broker.terminate().success());
    let password = broker.data_dir().join("password");
    std::fs::write(&password, "secret").unwrap();

    import_into(&broker.data_dir(), EXPORT).succeeds();
    assert!(password.exists());
    broker.start_again();
    broker.expect_queued(QUEUE, ["a", "b"]);
}

#[test]
fn export_makes_no_store_where_there_is_none() {
    let directory = TempDir::new().unwrap();
    export_from(directory.path()).fails_with(&["no store"]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
