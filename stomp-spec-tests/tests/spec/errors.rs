//! Frames that a server cannot process.

use stomp_spec_tests::{Frame, Version};

use crate::server::{Server, new_queue, with_subscriber};

/// In each version, sends `accepted` and then `refused`, which must get an ERROR that says why.
#[track_caller]
fn assert_refused_after(accepted: &[Frame], refused: &Frame) {
    let server = Server::start();
    for version in Version::ALL {
        let mut client = server.connect(version);
        for frame in accepted {
            client.request(frame.clone());
        }
        assert_ne!(&client.refusal_of(refused.clone())["message"], "");
    }
}

#[test]
fn a_frame_without_its_required_header_is_refused() {
    for command in ["SEND", "SUBSCRIBE", "UNSUBSCRIBE", "ACK", "NACK", "BEGIN", "COMMIT", "ABORT"] {
        assert_refused_after(&[], &Frame::new(command));
    }
}

#[test]
fn an_unknown_command_is_refused() {
    assert_refused_after(&[], &Frame::new("PUBLISH").with("destination", new_queue()));
}

#[test]
fn commands_and_header_names_are_case_sensitive() {
    assert_refused_after(&[], &Frame::new("send").with("destination", new_queue()));
    assert_refused_after(&[], &Frame::new("SEND").with("Destination", new_queue()));
}

#[test]
fn a_subscription_id_in_use_is_refused() {
    assert_refused_after(&[Frame::subscribe_as("0", &new_queue())], &Frame::subscribe_as("0", &new_queue()));
}

#[test]
fn unsubscribe_must_name_a_subscription() {
    assert_refused_after(&[Frame::subscribe_as("0", &new_queue())], &Frame::unsubscribe("1"));
}

#[test]
fn a_transaction_id_in_use_is_refused() {
    assert_refused_after(&[Frame::begin("t")], &Frame::begin("t"));
}

#[test]
fn a_transaction_that_is_not_open_is_refused() {
    for frame in [Frame::commit("t"), Frame::abort("t"), Frame::send(&new_queue(), "").within("t")] {
        assert_refused_after(&[Frame::begin("t"), Frame::commit("t")], &frame);
    }
}

#[test]
fn a_body_must_end_in_nul_where_content_length_says() {
    for length in ["2", "-1", "three"] {
        assert_refused_after(&[], &Frame::send(&new_queue(), "abc").with("content-length", length));
    }
}

#[test]
fn an_error_names_the_receipt_of_the_frame_at_fault() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, _| {
        client.write(Frame::new("SEND").with("receipt", "77"));
        assert_eq!(&client.reply("ERROR")["receipt-id"], "77");
    });
}

#[test]
fn the_server_closes_the_connection_after_an_error() {
    let server = Server::start();
    for command in ["SEND", "SUBSCRIBE"] {
        let mut client = server.connect(Version::V1_2);
        client.request(Frame::begin("t"));
        client.write_bytes(format!("{command}\n\n\0ABORT\ntransaction:t\nreceipt:too-late\n\n\0"));
        client.reply("ERROR");
        client.expect_closed();
    }
}
