//! `lock`, against a mirror on loopback.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use berth_model::Lock;
use berth_shared::digest::Digest;

use crate::sandbox::Sandbox;

/// Answers one request with each of `replies`, and returns the base URL.
fn mirror(replies: Vec<fn(&str) -> String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("http://{}/base", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            stream.write_all(reply(head[0].split(' ').nth(1).unwrap()).as_bytes()).unwrap();
        }
    });
    base
}

fn its_path(path: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{path}", path.len())
}

fn cut_short(_: &str) -> String {
    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 100\r\n\r\nhalf".into()
}

fn not_found(_: &str) -> String {
    "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n".into()
}

/// A sandbox whose lock lacks one download, that lock, and the download's URL.
fn lacking_a_download() -> (Sandbox, Lock, String) {
    let sandbox = Sandbox::with_file();
    let mut lock = sandbox.full_lock();
    let (url, _) = lock.downloads.pop_first().unwrap();
    sandbox.write("berth.lock", lock.to_bytes());
    (sandbox, lock, url)
}

fn locked(sandbox: &Sandbox) -> Lock {
    Lock::parse(sandbox.read("berth.lock").as_bytes()).unwrap()
}

#[test]
fn help_does_not_show_a_mirrors_password() {
    let sandbox = Sandbox::empty();
    let mut command = sandbox.command("lock --help");
    let help = command.env("BERTH_DOWNLOAD_BASE", "http://ana:hunter2@127.0.0.1").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    assert!(help.contains("BERTH_DOWNLOAD_BASE") && !help.contains("hunter2"), "{help}");
}

#[test]
fn a_missing_download_is_pinned_by_its_upstream_url_and_the_rest_is_kept() {
    let (sandbox, mut expected, url) = lacking_a_download();
    sandbox.run(&format!("lock --download-base {}", mirror(vec![cut_short, its_path]))).says(0, "wrote");
    let digest = Digest::of(url.replace("https://", "/base/").as_bytes());
    expected.downloads.insert(url, digest);
    assert_eq!(locked(&sandbox), expected);
    assert_eq!(sandbox.tree("cache"), [(format!("sha256/{digest}"), digest)].into());
    sandbox.run("lock").says(0, "is up to date");
}

#[test]
fn a_failed_download_is_named_and_leaves_the_lock_as_it_was() {
    let (sandbox, before, url) = lacking_a_download();
    sandbox.run(&format!("lock --download-base {}", mirror(vec![not_found]))).says(1, &url).says(1, "404");
    assert_eq!(locked(&sandbox), before);
}

#[test]
fn a_stale_entry_is_dropped() {
    let sandbox = Sandbox::with_file();
    let expected = sandbox.full_lock();
    let mut stale = expected.clone();
    stale.downloads.insert("https://example.invalid/old".into(), Digest::of(b"old"));
    sandbox.write("berth.lock", stale.to_bytes());
    sandbox.run("lock").says(0, "no longer needed");
    assert_eq!(locked(&sandbox), expected);
}

/// The header of a static program for an ELF machine.
fn program(machine: u8) -> Vec<u8> {
    let mut program = b"\x7fELF\x02\x01".to_vec();
    program.resize(64, 0);
    (program[18], program[24]) = (machine, 1);
    program
}

#[test]
fn an_agent_for_no_nodes_architecture_or_a_second_for_one_is_refused() {
    let sandbox = Sandbox::with_folder();
    let before = locked(&sandbox);
    sandbox.write("arm", program(183));
    sandbox.write("x86", program(62));
    sandbox.run("lock --agent arm").says(2, "arm cannot be the agent: it is for arm64, which no node is");
    sandbox.run("lock --agent x86 --agent x86").says(2, "it is for amd64, as an earlier --agent is");
    assert_eq!(locked(&sandbox), before);
}

#[test]
fn the_programs_for_prefetch_follow_the_file() {
    let sandbox = Sandbox::with_folder();
    let mut lock = locked(&sandbox);
    let expected = std::mem::take(&mut lock.programs);
    sandbox.write("berth.lock", lock.to_bytes());
    sandbox.run("apply --locked").says(2, "lists other programs");
    sandbox.run("lock").says(0, "wrote");
    assert_eq!(locked(&sandbox).programs, expected);
    let etcd = expected.values().find(|programs| programs.names == ["etcd", "etcdctl", "etcdutl"]).unwrap();
    assert!(etcd.is_archive && etcd.architecture == "amd64");
}

#[test]
fn the_agent_is_cached_and_locked_without_its_path() {
    let sandbox = Sandbox::with_folder();
    let program = program(62);
    sandbox.write("build/agent", &program);
    sandbox.run(&format!("lock --agent {}", sandbox.path("build/agent").display())).says(0, "pinned the agent");

    let digest = Digest::of(&program);
    assert_eq!(locked(&sandbox).agents["amd64"].sha256, digest);
    assert!(!sandbox.read("berth.lock").contains("build/agent"));
    assert_eq!(sandbox.tree("cache"), [(format!("sha256/{digest}"), digest)].into());
}

#[test]
fn a_script_is_refused_as_the_agent_before_aws_is_asked() {
    let sandbox = Sandbox::with_file();
    sandbox.write("agent", "#!/bin/sh\n");
    sandbox.run("lock --agent agent").says(2, "agent cannot be the agent: it is not an ELF program");
    sandbox.run("lock --agent absent").says(2, "absent cannot be the agent");
    assert!(!sandbox.path("berth.lock").exists());
}
