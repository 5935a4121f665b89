//! A node's state, as lines that two right boots share. All that is not compared is listed here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use regex_lite::{Captures, Regex};

use crate::{
    cluster::Cluster,
    differential::normal::fits,
    process::{Run, text},
};

/// What systemd, the kubelet and the lab write, by chance or by the clock.
const IGNORED: [&str; 9] = [
    "/var/log/*",
    "/var/cache/*",
    "/var/lib/systemd/*",
    "/var/lib/kubelet/pki/*",
    "/var/lib/kubelet/*_manager_state",
    "*/systemd-private-*",
    "/etc/machine-id",
    "/etc/cni/*",
    "*/.updated",
];
/// Only their type, mode and owner are compared.
const UNREAD: [&str; 4] = ["/etc/ssh/ssh_host_*", "/etc/shadow*", "/var/lib/berth/report.json", "/var/lib/cloud/*"];

/// What is not on the root volume. Metrics come by the clock.
const LIVE: &str = r#"
find /run/berth /run/systemd/system /srv /var/lib/etcd -maxdepth 2 ! -name '*.prom' -printf 'file %p %y %m %u\n' 2>/dev/null || true
grep -H . /run/berth/*.env /var/lib/etcd/*.json 2>/dev/null || true
systemctl list-units --plain --no-legend --type=service,mount,target --state=active,failed |
    awk '$1 !~ /^run-/ { print "unit", $1, $3 }'
findmnt -rno TARGET,FSTYPE,LABEL,SIZE,OPTIONS | grep -E '^/(srv/|var/lib/etcd)' | sed 's/^/mount /'
ip -4 -o address | awk '{ print "address", $2, $4 }'
ip -4 rule | sed 's/^/rule /'
ip -4 route show table all | grep -v 'table local' | sed 's/^/route /'"#;

/// Values that differ from one lab to the next.
const RANDOM: &str = concat!(
    r"(?s:-----BEGIN [A-Z ]+-----\n.+?\n-----END)",
    r"|\b(?:i|vol|eni|eipalloc|ami|subnet|sg|vpc)-[0-9a-f]{8,}",
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    // A signal that is sent again, after a kill, finds its stack complete.
    r#"|"(?:delivered|nobodyWaiting)""#,
    r"|\b\d+[.-]\d+[.-]\d+[.-]\d+\b",
    r"|\b(?:[0-9a-f]{2}:){5}[0-9a-f]{2}\b",
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
    r"|[A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{100,}=*",
    r"|\b[0-9a-f]{8,}\b",
);

pub fn of(cluster: &Cluster, instance: &str) -> Result<BTreeSet<String>> {
    let lab = &cluster.lab;
    // These must be the right ones, and not just look alike.
    let own = lab.describe(instance)?;
    let mut known = BTreeMap::from([(instance.to_owned(), "<instance>"), (text(&own["privateIp"]), "<own address>")]);
    let mut facts = Vec::new();
    for (kind, key, name) in [("volumes", "id", "<own volume>"), ("addresses", "ip", "<berth's address>")] {
        for part in lab.list(kind)?.iter().filter(|part| part["holder"] == instance) {
            known.insert(text(&part[key]), name);
            let tags = part["tags"].as_object().into_iter().flatten();
            facts.extend(tags.map(|(key, value)| format!("{name} has the tag {key}={value}")));
        }
    }
    facts.extend(lab.shell(instance, LIVE)?.lines().map(String::from));

    let random = Regex::new(RANDOM)?;
    let name = |found: &Captures<'_>| known.get(&found[0]).copied().unwrap_or("<random>");
    let mask = |text: &str| random.replace_all(text, name).into_owned();
    let mut lines: BTreeSet<_> = facts.iter().map(|fact| mask(fact)).collect();
    for change in lab.command(&["changes", instance]).list()? {
        let path = text(&change["path"]);
        let is_among = |patterns: &[&str]| patterns.iter().any(|pattern| fits(pattern, &path));
        if !is_among(&IGNORED) {
            lines.insert(mask(&format!("{path} is {}", text(&change["state"]))));
        }
        if !is_among(&IGNORED) && !is_among(&UNREAD) {
            let (path, content) = (mask(&path), mask(&text(&change["text"])));
            lines.extend(content.lines().zip(1..).map(|(line, number)| format!("{path}:{number}: {line}")));
            lines.extend(change["digest"].as_str().map(|digest| format!("{path} has the digest {digest}")));
        }
    }
    Ok(lines)
}
