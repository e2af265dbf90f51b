//! The syntax of frames: line ends, escapes, repeated headers and the length of a body.

use stomp_spec_tests::{Client, Frame, Version};

use crate::server::with_subscriber;

/// Sends header lines exactly as given, and returns the message that they become.
#[track_caller]
fn echo(client: &mut Client, queue: &str, lines: &str) -> Frame {
    client.write_bytes(format!("SEND\ndestination:{queue}\n{lines}\n\n\0"));
    client.message()
}

#[test]
fn escapes_in_a_value_are_decoded_and_encoded_again() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        let line = r"text:colon\c newline\n backslash\\ no newline\\n";
        let message = echo(&mut client, queue, line);
        assert!(message.head.lines().any(|received| received == line), "{:?}", message.head);
    });
}

#[test]
fn escapes_in_a_name_are_decoded_and_encoded_again() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        assert_eq!(&echo(&mut client, queue, r"a\cb\nc\\d:value")["a:b\nc\\d"], "value");
    });
}

#[test]
fn a_carriage_return_is_escaped_in_1_2() {
    with_subscriber(&[Version::V1_2], "auto", |_, mut client, queue| {
        let message = echo(&mut client, queue, r"text:a\rb");
        assert_eq!(&message["text"], "a\rb");
        assert!(!message.head.contains('\r'), "{:?}", message.head);
    });
}

#[test]
fn a_1_0_client_gets_the_decoded_value() {
    with_subscriber(&[Version::V1_0], "auto", |server, mut client, queue| {
        server.connect(Version::V1_2).request(Frame::send(queue, "").with("path", r"C:\temp"));
        assert_eq!(&client.message()["path"], r"C:\temp");
    });
}

#[test]
fn a_backslash_is_an_ordinary_character_in_1_0() {
    with_subscriber(&[Version::V1_0], "auto", |_, mut client, queue| {
        assert_eq!(&echo(&mut client, queue, r"path:\\host\code")["path"], r"\\host\code");
    });
}

#[test]
fn values_are_neither_trimmed_nor_padded_since_1_1() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        let message = echo(&mut client, queue, "padded:  a b  \nempty:");
        assert_eq!([&message["padded"], &message["empty"]], ["  a b  ", ""]);
    });
}

#[test]
fn a_space_may_follow_the_colon_in_1_0() {
    with_subscriber(&[Version::V1_0], "auto", |_, mut client, queue| {
        client.write_bytes(format!("SEND\ndestination: {queue}\n\npadded\0"));
        client.expect(["padded"]);
    });
}

#[test]
fn the_first_of_a_repeated_header_counts() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        let message = echo(&mut client, queue, "destination:/queue/elsewhere\ncolour:red\ncolour:blue");
        assert_eq!([&message["destination"], &message["colour"]], [queue, "red"]);
    });
}

#[test]
fn header_names_that_differ_in_case_are_different_headers() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        let message = echo(&mut client, queue, "colour:red\nColour:blue\nTransaction:none");
        assert_eq!(
            [&message["colour"], &message["Colour"], &message["Transaction"]],
            ["red", "blue", "none"]
        );
    });
}

#[test]
fn headers_and_bodies_may_be_any_utf_8() {
    with_subscriber(&Version::SINCE_1_1, "auto", |_, mut client, queue| {
        client.request(Frame::send(queue, "żółć 日本語").with("größe", "très grand ☃"));
        let [message] = client.expect(["żółć 日本語"]);
        assert_eq!(&message["größe"], "très grand ☃");
    });
}

#[test]
fn lines_may_end_in_cr_lf_in_1_2() {
    with_subscriber(&[Version::V1_2], "auto", |_, mut client, queue| {
        client.write_bytes(
            format!("SEND\r\ndestination:{queue}\r\ncolour:red\r\n\r\nbody\r\n\0\r\n").repeat(2),
        );
        for message in client.expect(["body\r\n"; 2]) {
            assert_eq!(&message["colour"], "red");
        }
    });
}

#[test]
fn any_number_of_line_feeds_may_follow_a_frame() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        for line_feeds in [0, 1, 5, 0] {
            client.write(Frame::send(queue, line_feeds));
            client.write_bytes("\n".repeat(line_feeds));
        }
        client.expect(["0", "1", "5", "0"]);
    });
}

#[test]
fn content_length_is_read_in_full_whatever_the_bytes() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        for body in [Vec::new(), vec![0], b"\n\n\0SEND\n\n\0".to_vec(), (0..=255).collect()] {
            client.request(Frame::send_bytes(queue, &body));
            assert_eq!(client.message().body, body);
        }
    });
}

#[test]
fn without_content_length_the_body_ends_at_the_first_nul() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        client.request_all([Frame::send(queue, "\nnot:a header\n\n"), Frame::send(queue, "")]);
        client.expect(["\nnot:a header\n\n", ""]);
    });
}

#[test]
fn a_frame_may_arrive_a_byte_at_a_time() {
    with_subscriber(&Version::ALL, "auto", |_, mut client, queue| {
        for byte in Frame::send_bytes(queue, b"a\0b").encode(Version::V1_0) {
            client.write_bytes([byte]);
        }
        client.expect(["a\0b"]);
    });
}
