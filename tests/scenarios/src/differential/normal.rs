//! Turns what changed in a node into lines that two right nodes share. All that is not compared is listed here.

use regex_lite::{Captures, Regex};
use serde::Deserialize;

/// A path that differs from the image, as `berth-lab changes` gives it.
#[derive(Deserialize)]
pub struct Change {
    path: String,
    /// Its type, mode and owner, a link's target, or `removed`.
    state: String,
    text: Option<String>,
    digest: Option<String>,
}

#[derive(Clone, Copy)]
enum Keep {
    All,
    /// Every line, but not their order.
    Sorted,
    /// Not comments and blank lines, in which a generator speaks of itself.
    Settings,
    /// Only lines that start with `said`, which is how the cases' commands print.
    Said,
    /// Type, mode and owner.
    State,
    Nothing,
}

/// The first pattern that matches decides. Any other path is compared whole.
const RULES: &[(Keep, &[&str])] = &[
    // Logs.
    (Keep::Said, &["/var/log/cloud-init-output.log", "/var/log/case-*"]),
    (Keep::State, &["/var/log/cloud-init.log"]),
    (Keep::Nothing, &["/var/log/*"]),
    // Of /var/lib/cloud, the parts that other software uses. The rest is the seed, and private caches and markers.
    (Keep::All, &["/var/lib/cloud/instance", "/var/lib/cloud/instances/*/user-data.txt"]),
    (Keep::All, &["/var/lib/cloud/instances/*/scripts/*", "/var/lib/cloud/scripts/per-*/*"]),
    (Keep::State, &["/var/lib/cloud/instances/*/boot-finished", "/var/lib/cloud/*/config_scripts_user"]),
    (Keep::Nothing, &["/var/lib/cloud", "/var/lib/cloud/*", "/var/lib/berth", "/var/lib/berth/*"]),
    // Folders that only the image with cloud-init starts with, and files that come from the lab.
    (Keep::Nothing, &["/etc/cloud", "/etc/cloud/cloud.cfg.d", "/etc/cloud/templates"]),
    (Keep::Nothing, &["/etc/cni/*", "/etc/machine-id"]),
    // Caches, and dpkg's database, which lists cloud-init. The packages are compared through dpkg-query.
    (Keep::Nothing, &["/var/cache/*", "/var/lib/dpkg/*", "*/__pycache__", "*/__pycache__/*"]),
    // cloud-init's own temporary folder.
    (Keep::Nothing, &["/var/tmp/cloud-init"]),
    // Named or filled by chance, or by the clock.
    (Keep::Nothing, &["/etc/.updated", "/var/.updated"]),
    (Keep::Nothing, &["/tmp/systemd-private-*", "/var/tmp/systemd-private-*", "/var/lib/systemd/random-seed"]),
    (Keep::State, &["/swap.img", "/var/swap/*"]),
    // The state before the last edit, which depends on how many runs of the account tools made the same accounts.
    (Keep::Nothing, &["/etc/passwd-", "/etc/shadow-", "/etc/group-", "/etc/gshadow-", "/etc/sub*id-"]),
    (Keep::Settings, &["/etc/hosts", "/etc/sudoers", "/etc/sudoers.d/*", "/etc/ca-certificates.conf"]),
    (Keep::Settings, &["/etc/systemd/timesyncd.conf.d/*", "/etc/chrony/chrony.conf*"]),
    // cloud-init keeps keys in a set, whose order changes from run to run.
    (Keep::Sorted, &["*/.ssh/authorized_keys"]),
];

/// Whether text fits a pattern in which `*` stands for anything.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(start) else { return false };
    rest.is_empty() || (0..=text.len()).filter_map(|skipped| text.get(skipped..)).any(|tail| fits(rest, tail))
}

/// One node's view. It numbers random values as they appear, so a key that is made anew differs from one that is kept.
pub struct Normaliser {
    given: String,
    seen: Vec<String>,
    random: Regex,
    loop_device: Regex,
}

impl Normaliser {
    /// Keys and hashes that occur in `given` are not random.
    pub fn new(given: String) -> Result<Self, regex_lite::Error> {
        let (private_key, public_key) = (r"(?s:-----BEGIN OPENSSH.*END OPENSSH)", r"AAAA[A-Za-z0-9+/=]{60,}");
        let random = Regex::new(&format!(r"{private_key}|{public_key}|\$(?:y|6)\$[A-Za-z0-9./$=]+"))?;
        Ok(Self { given, seen: Vec::new(), random, loop_device: Regex::new(r"/dev/loop\d+")? })
    }

    pub fn lines(&mut self, change: &Change) -> Vec<String> {
        let path = &change.path;
        let rule = RULES.iter().find(|(_, patterns)| patterns.iter().any(|pattern| fits(pattern, path)));
        let keep = rule.map_or(Keep::All, |(keep, _)| *keep);
        let mut lines = vec![format!("{path} is {}", change.state)];
        let is_kept: fn(&str) -> bool = match keep {
            Keep::Nothing => return Vec::new(),
            Keep::State => return lines,
            Keep::All | Keep::Sorted => |_| true,
            Keep::Said => |line| line.starts_with("said"),
            Keep::Settings => {
                |line| !line.trim().is_empty() && (!line.starts_with('#') || line.starts_with("#include"))
            }
        };
        lines.extend(change.digest.iter().map(|digest| format!("{path} has digest {digest}")));
        let text = change.text.as_deref().unwrap_or_default();
        let has_secrets = fits("/etc/ssh/ssh_host_*", path) || path == "/etc/shadow";
        let text = if has_secrets { self.number_random_values(text) } else { text.into() };
        // A disk's kernel name depends on what else the machine is running.
        let text = self.loop_device.replace_all(&text, "/dev/loopN");
        let mut kept: Vec<_> = text.split_terminator('\n').filter(|line| is_kept(line)).collect();
        if matches!(keep, Keep::Sorted) {
            kept.sort_unstable();
        }
        lines.extend(kept.iter().map(|line| format!("{path}: {}", line.replace('\r', "\\r"))));
        if !text.is_empty() && !text.ends_with('\n') {
            lines.push(format!("{path} has no final newline"));
        }
        lines
    }

    fn number_random_values(&mut self, text: &str) -> String {
        let number = |found: &Captures| {
            let value = found[0].to_owned();
            if self.given.contains(&value) {
                return value;
            }
            let index = self.seen.iter().position(|seen| *seen == value).unwrap_or_else(|| {
                self.seen.push(value);
                self.seen.len() - 1
            });
            format!("(random {})", index + 1)
        };
        self.random.replace_all(text, number).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, text: &str) -> Change {
        Change { path: path.into(), state: "file".into(), text: Some(text.into()), digest: None }
    }

    #[test]
    fn a_hash_that_is_made_anew_differs_from_one_that_is_kept_or_given() {
        let mut normaliser = Normaliser::new("passwd: $6$given$hash".into()).unwrap();
        let mut line = |hash: &str| normaliser.lines(&file("/etc/shadow", &format!("a:{hash}:1\n"))).remove(1);
        let lines = ["$y$a$b", "$y$a$b", "$y$c$d", "$6$given$hash"].map(&mut line);
        let hashes = ["(random 1)", "(random 1)", "(random 2)", "$6$given$hash"];
        assert_eq!(lines, hashes.map(|hash| format!("/etc/shadow: a:{hash}:1")));
    }

    #[test]
    fn a_path_with_no_rule_is_compared_to_the_byte() {
        let mut normaliser = Normaliser::new(String::new()).unwrap();
        let texts = ["a\n", "a", "a\r\n", "a\n\n", "a \n", "# note\na\n"];
        let views = texts.map(|text| normaliser.lines(&file("/etc/anything", text)));
        assert_eq!(std::collections::BTreeSet::from(views).len(), texts.len());
    }
}
