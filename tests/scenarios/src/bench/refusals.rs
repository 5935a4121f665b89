//! Input past each stated limit, given to the program that reads it, with its memory capped.

use std::{fs, process::Command, time::Instant};

use anyhow::{Result, ensure};
use base64::prelude::*;

use super::{Measure, Options, Row, Target, Unit};
use crate::{gzip::gzip, process::built};

const CAP_BYTES: usize = 256_000_000;
const MIB: usize = 1 << 20;
const CLUSTER: &str = "apiVersion: berth/v1\nclusterName: big\nregion: eu-west-1\n";

/// Its name, the input, and words of the refusal.
type Case = (&'static str, Vec<u8>, &'static str);

pub fn run(options: &Options) -> Result<Vec<Row>> {
    let readers =
        [("berth", ["validate", "--file"], cluster_files()), ("berth-agent", ["plan", "--user-data"], user_data()?)];
    let input = tempfile::NamedTempFile::new_in("/dev/shm")?;
    let mut rows = Vec::new();
    for (program, arguments, cases) in readers {
        let mut measures = Vec::new();
        for (name, bytes, words) in cases {
            fs::write(&input, bytes)?;
            let mut command = Command::new("prlimit");
            command.arg(format!("--data={CAP_BYTES}")).arg(built(program)).args(arguments).arg(input.path());
            let samples = (0..options.runs(3)).map(|_| {
                let started = Instant::now();
                let (output, time) = (command.output()?, started.elapsed());
                let said = String::from_utf8_lossy(&output.stderr);
                ensure!(
                    output.status.code() == Some(2) && said.contains(words),
                    "{name}: {}: {said:.500}",
                    output.status
                );
                Ok(time.as_secs_f64() * 1000.0)
            });
            measures.push(Measure::new(name, Unit::Milliseconds, samples.collect::<Result<Vec<_>>>()?));
        }
        let title = format!("{program} refuses each of {} inputs past a limit, in 256 MB", measures.len());
        let slowest = measures.iter().map(|measure| measure.most).fold(0.0, f64::max);
        let row = Row::new(
            title,
            Measure::new("the slowest", Unit::Milliseconds, [slowest]),
            Target::AtMost { limit: 1000.0 },
        );
        rows.push(measures.into_iter().fold(row, Row::beside));
    }
    Ok(rows)
}

fn yaml(head: &str) -> Vec<Case> {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let cases = [
        ("5 MiB of YAML", format!("a: {}", "x".repeat(5 * MIB)), "4 MiB"),
        ("a million open lists", format!("a: {}", "[".repeat(MIB)), "nests over 32"),
        ("aliases that double 40 times", format!("a0: &a0 x\n{laughs}"), "100000 values"),
        (
            "a long text under 1,000 aliases",
            format!("a: &a {}\nb: [{}]", "x".repeat(MIB), "*a,".repeat(1000)),
            "16 MiB",
        ),
        ("100,000 keys", (0..100_000).map(|n| format!("k{n}: 1\n")).collect(), "2000 keys"),
    ];
    cases.map(|(name, text, words)| (name, format!("{head}{text}").into(), words)).into()
}

fn cluster_files() -> Vec<Case> {
    let pools: String = (0..1000).map(|n| format!("{{name: p{n}}},")).collect();
    let inherited = format!("{CLUSTER}motd: {{text: {}}}\nworker: {{nodePools: [{pools}]}}", "x".repeat(MIB));
    let own = [
        ("a 300 MiB file", vec![b'#'; 300 * MIB], "4 MiB"),
        ("1 MiB for each of 1,000 pools", inherited.into(), "32 MiB"),
    ];
    yaml(CLUSTER).into_iter().chain(own).collect()
}

fn user_data() -> Result<Vec<Case>> {
    let megabyte = gzip(&vec![b'#'; MIB])?;
    let file = format!("{{path: /a, encoding: gz+b64, content: {}}}", BASE64_STANDARD.encode(megabyte.repeat(15)));
    let multipart = |n| format!("Content-Type: multipart/mixed; boundary=B{n}\n\n--B{n}\n");
    let spin = "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}";
    let texts = [
        (
            "100 files that each unpack to 15 MiB",
            format!("#cloud-config\nwrite_files: [&f {file}{}]", ", *f".repeat(99)),
            "16 MiB",
        ),
        ("MIME 10,000 deep", (0..10_000).map(multipart).collect(), "nest over 10"),
        ("100,000 parts", multipart(0) + &"\n#!/bin/sh\n--B0\n".repeat(100_000), "256 parts"),
        ("100,000 includes", format!("#include\n{}", "http://host.invalid/a\n".repeat(100_000)), "64 includes"),
        ("a template that loops", format!("## template: jinja\n{spin}"), "250000 steps"),
    ];
    let own = [
        ("a 300 MiB file", vec![b'#'; 300 * MIB], "over the limit"),
        ("gzip that unpacks to 4 GiB", megabyte.repeat(4096), "16 MiB"),
        ("gzip 100 deep", (0..100).try_fold(b"#!/bin/sh".to_vec(), |inner, _| gzip(&inner))?, "nest over 10"),
    ];
    Ok(yaml("#cloud-config\n")
        .into_iter()
        .chain(texts.map(|(name, text, words)| (name, text.into(), words)))
        .chain(own)
        .collect())
}
