//! Runs the examples of the README and the manual.

use std::fs;
use std::path::PathBuf;

use stomp_spec_tests::{Broker, Client};

fn pages() -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..");
    let manual = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    manual
        .chain([root.join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Types the client's lines, and expects a frame for each run of `<` lines that starts with a command.
fn replay(client: &mut Client, transcript: &str) {
    let mut received = None;
    for line in transcript.lines() {
        let Some(shown) = line.strip_prefix('<').map(str::trim_start) else {
            client.write_bytes(format!("{}\r\n", line.replace("^@", "\0")));
            continue;
        };
        if matches!(shown, "CONNECTED" | "MESSAGE" | "RECEIPT") {
            received = Some(client.frame());
        }
        let frame = received.as_ref().expect("a reply starts with its command");
        match (shown.strip_suffix("^@"), shown.split_once(':')) {
            (Some(body), _) => assert_eq!(frame.text(), body),
            (None, Some((name, "..."))) => assert!(frame.header(name).is_some(), "no {name} in {frame:?}"),
            (None, Some((name, value))) => assert_eq!(frame.header(name), Some(value), "{name} in {frame:?}"),
            (None, None) => assert!(shown.is_empty() || shown == frame.command, "{frame:?} is no {shown}"),
        }
    }
}

#[test]
fn each_page_is_one_conversation_with_a_new_broker() {
    let transcripts = pages().into_iter().map(|(path, page)| (path, examples(&page, "stomp").concat()));
    let transcripts: Vec<_> = transcripts.filter(|(_, transcript)| !transcript.is_empty()).collect();
    assert!(transcripts.len() >= 4);
    for (path, transcript) in transcripts {
        println!("{}", path.display());
        let broker = Broker::start();
        replay(
            &mut if transcript.starts_with("CONNECT") { broker.open() } else { broker.connect() },
            &transcript,
        );
    }
}

#[test]
fn each_config_example_starts_a_broker() {
    let pages = pages();
    let configs: Vec<_> = pages.iter().flat_map(|(_, page)| examples(page, "toml")).collect();
    assert!(!configs.is_empty());
    for config in configs {
        assert!(Broker::with_config(config).terminate().success(), "{config}");
    }
}

#[test]
fn each_link_leads_to_a_file_and_heading() {
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap().to_lowercase();
                text.lines().any(|line| line.trim_start_matches(['#', ' ']).replace(' ', "-") == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{link} in {}", path.display());
        }
    }
}
