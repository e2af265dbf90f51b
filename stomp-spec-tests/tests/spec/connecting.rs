//! The handshake and the choice of a version.

use stomp_spec_tests::{Frame, Version};

use crate::server::{Server, as_guest};

fn offering(command: &str, versions: &str) -> Frame {
    Frame::new(command).with("accept-version", versions).with("host", "/")
}

#[test]
fn the_highest_version_in_common_is_agreed() {
    let server = Server::start();
    for (offered, agreed) in
        [("1.1", "1.1"), ("1.2", "1.2"), ("1.0,1.1", "1.1"), ("1.0,1.1,1.2", "1.2"), ("1.0,1.1,7.0", "1.1")]
    {
        let (_, connected) = server.handshake(offering("CONNECT", offered));
        assert_eq!(&connected["version"], agreed, "offered {offered}");
    }
}

#[test]
fn a_client_that_names_no_version_speaks_1_0() {
    let (_, connected) = Server::start().handshake(Frame::new("CONNECT"));
    assert!(matches!(connected.header("version"), None | Some("1.0")), "{connected:?}");
}

#[test]
fn with_no_version_in_common_the_error_lists_the_servers_own() {
    let server = Server::start();
    let mut client = server.open();
    client.write(as_guest(offering("CONNECT", "7.0,7.1")));
    let error = client.reply("ERROR");
    client.expect_closed();
    assert!(error["version"].split(',').any(|version| version == "1.2"), "{error:?}");
}

#[test]
fn a_stomp_frame_connects_as_connect_does() {
    let server = Server::start();
    for version in ["1.1", "1.2"] {
        let (client, connected) = server.handshake(offering("STOMP", version));
        assert_eq!(&connected["version"], version);
        client.disconnect();
    }
}

#[test]
fn each_1_0_connection_gets_a_session_id_of_its_own() {
    let server = Server::start();
    let [(_first, one), (_second, other)] = [(); 2].map(|()| server.handshake(Frame::connect(Version::V1_0)));
    assert_ne!(&one["session"], &other["session"]);
}

#[test]
fn the_server_header_starts_with_a_name_and_at_most_one_version() {
    let (_, connected) = Server::start().handshake(Frame::connect(Version::V1_2));
    let product: Vec<_> = connected["server"].split(' ').next().unwrap().split('/').collect();
    assert!(product.len() <= 2 && !product.contains(&""), "{connected:?}");
}

#[test]
fn the_handshake_knows_no_escapes() {
    let server = Server::start();
    for version in Version::SINCE_1_1 {
        let (_, connected) = server.handshake(Frame::connect(version).with("directory", r"\temp\"));
        assert!(!connected.head.contains(r"\c"), "{connected:?}");
    }
}

#[test]
fn clients_may_come_and_go_in_quick_succession() {
    let server = Server::start();
    for _ in 0..100 {
        server.connect(Version::V1_2).disconnect();
    }
}
