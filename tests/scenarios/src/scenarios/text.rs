//! A property test with real systemd as its judge. Seeded text goes into a cluster file, both programs render it,
//! and a node runs the units with a program in the kubelet's place that says what it was given.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::Outcome;
use crate::{
    lab::{self, Lab},
    process::{Run, built, eventually, show, step, text},
};

const CASES: usize = 300;
/// What systemd, a shell, YAML, JSON or CloudFormation would act on, and some that none would.
const PIECES: &str = r#"% %i %% $ $$ $HOME ${PATH} ${AWS::Region} {{x}} \ \\ \n \x41 " ' ` ; # & | < > * ? ~ ! @ - + : , = ( ) [ ] { } off 0644 a Z é 日本 🙂"#;
const SPACES: [&str; 5] = [" ", "  ", "\u{a0}", "\u{2028}", "\u{feff}"];
const CONTROLS: [&str; 6] = ["\n", "\\\n", "\r", "\t", "\x1b", "\x7f"];

const INSTALL: &str = r#"
cp -r /rendered/. /
mkdir -p /opt/berth/bin
printf '#!/bin/sh\ncat /proc/$$/cmdline /proc/$$/environ >/run/given\n' >/opt/berth/bin/kubelet
chmod +x /opt/berth/bin/kubelet
sed -E '/^(Wants|Requires|After|Type|Restart|EnvironmentFile)=/d' /etc/systemd/system/kubelet.service >/run/systemd/system/probe.service
printf 'Type=oneshot\nEnvironmentFile=/etc/aws-environment\n' >>/run/systemd/system/probe.service
for unit in /etc/systemd/system/srv-*.mount; do
    sed -i -E 's/^(What|Type)=.*/\1=tmpfs/' "$unit"
    basename "$unit" | tr '\n' '\0'
done >/run/mounts
systemctl daemon-reload
xargs -0 systemctl start probe.service </run/mounts"#;

// UNIT-1, UNIT-2
pub fn run() -> Result<Outcome> {
    let mut random = Rng::with_seed(1);
    let line: Vec<_> = PIECES.split(' ').chain(SPACES).collect();
    let flags = named("text-", &line, &mut random);
    let variables = named("TEXT_", &[&line[..], &CONTROLS].concat(), &mut random);
    let labels = named("text-", &["a", "Z.9", "0_0", "1-1", "true", "null", "1e3", "0644"], &mut random);
    let files: Vec<_> = (0..CASES).map(|n| format!("/opt/text/{n}-{}", any(&line, &mut random))).collect();
    // berth refuses a `$` there.
    let mut mounts: Vec<_> = (0..8).map(|n| format!("/srv/{n}-{}", any(&line, &mut random).replace('$', ""))).collect();
    mounts.extend([r"/srv/end\", "/srv/end "].map(String::from));

    let disk = |(path, letter)| json!({"device": format!("/dev/xvd{letter}"), "path": path});
    let pool = json!({
        "name": "main", "kubelet": {"flags": flags}, "awsEnvironment": variables, "nodeLabels": labels,
        "customFiles": Value::from_iter(files.iter().map(|path| json!({"path": path, "content": path}))),
        "volumeMounts": Value::from_iter(mounts.iter().zip('f'..).map(disk)),
    });
    let lab = Lab::up("text", "eu-west-1", lab::Options::default())?;
    let node = launch(&lab, &pool)?;
    eventually("the node has started", || lab.shell(&node, "systemctl is-active basic.target"))?;
    lab.shell(&node, INSTALL)?;

    step("the process, and the kernel, have what the file had");
    let pairs = |map: &Map<_, _>, dashes| Vec::from_iter(map.iter().map(|(k, v)| format!("{dashes}{k}={}", text(v))));
    let given = lab.shell(&node, "cat /run/given")?;
    let labelled = given.split('\0').find_map(|word| word.strip_prefix("--node-labels=")).unwrap_or_default();
    let written = r"find /opt/text -type f -printf '%p=' -exec cat {} ';' -printf '\0'";
    let mounted = r"find /srv -mindepth 1 -maxdepth 1 -exec mountpoint -q {} ';' -print0";
    for (kind, wanted, found) in [
        ("flags", pairs(&flags, "--"), given.clone()),
        ("variables", pairs(&variables, ""), given.clone()),
        (
            "variables, read by a shell",
            pairs(&variables, ""),
            lab.shell(&node, "set -a; . /etc/aws-environment; env -0")?,
        ),
        ("labels", pairs(&labels, ""), labelled.replace(',', "\0")),
        ("files", files.iter().map(|path| format!("{path}={path}")).collect(), lab.shell(&node, written)?),
        ("mounts", mounts, lab.shell(&node, mounted)?),
    ] {
        let changed: Vec<_> = wanted.iter().filter(|wanted| !found.split('\0').any(|it| it == *wanted)).collect();
        ensure!(changed.is_empty(), "these {kind} did not arrive unchanged: {changed:?}");
        show(&format!("{} {kind}", wanted.len()));
    }
    Ok(Outcome::Passed)
}

fn any(pieces: &[&str], random: &mut Rng) -> String {
    (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

fn named(prefix: &str, pieces: &[&str], random: &mut Rng) -> Map<String, Value> {
    (0..CASES).map(|number| (format!("{prefix}{number}"), any(pieces, random).into())).collect()
}

/// A plain node, with the pool's files under /rendered.
fn launch(lab: &Lab, pool: &Value) -> Result<String> {
    step("render");
    let cluster = json!({"apiVersion": "berth/v1", "clusterName": "text", "region": "eu-west-1", "worker": {"nodePools": [pool]}});
    // YAML takes JSON's escapes, and not these characters without one.
    let file = ['\x7f', '\u{2028}', '\u{feff}']
        .iter()
        .fold(cluster.to_string(), |file, it| file.replace(*it, &format!("\\u{:04x}", u32::from(*it))));
    fs::write(lab.folder.join("cluster.yaml"), file)?;
    let run = |program, arguments: &str| {
        Command::new(built(program)).current_dir(&lab.folder).args(arguments.split(' ')).text()
    };
    run("berth", "render --preview --out out")?;
    run("berth-agent", "render --user-data out/user-data/pool-main --root image/rendered")?;
    let mut launch = lab.command(&["launch", "--image", &lab.variables["BERTH_LAB_BAKED_AMI"]]);
    fs::write(lab.folder.join("user-data"), "#cloud-config\nssh_genkeytypes: [ed25519]\n")?;
    launch.arg("--user-data").arg(lab.folder.join("user-data"));
    Ok(launch.arg("--files").arg(lab.folder.join("image")).text()?.trim().to_owned())
}
