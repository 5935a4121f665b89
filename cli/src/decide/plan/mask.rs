//! Text as a plan may show it: with whatever looks like a secret taken out.

pub const HIDDEN: &str = "(hidden)";

const SECRET_WORDS: [&str; 7] = ["passw", "passphrase", "secret", "token", "credential", "privatekey", "accesskey"];
const SECRET_ENDINGS: [&str; 7] = ["key", "keydata", "pass", "pwd", "auth", "authorization", "private"];
/// Such a setting says where a secret is, not what it is.
const PLACE_ENDINGS: [&str; 6] = ["file", "path", "dir", "arn", "name", "httptokens"];

/// Changes are found in `real`, and printed from `shown`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub real: String,
    pub shown: String,
}

impl Line {
    pub fn new(real: impl Into<String>, shown: impl Into<String>) -> Self {
        Self { real: real.into(), shown: shown.into() }
    }

    pub fn plain(text: String) -> Self {
        Self::new(text.clone(), text)
    }
}

pub fn is_secret_name(name: &str) -> bool {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    !ends_in(&PLACE_ENDINGS) && (ends_in(&SECRET_ENDINGS) || SECRET_WORDS.iter().any(|word| name.contains(word)))
}

/// Hides values with a secret's name or one of `also`, what is indented under them, and private keys.
pub fn text(text: &str, also: &[&str]) -> Vec<Line> {
    let (mut in_key, mut block, mut was_named, mut previous) = (false, None, false, "");
    let masked = |real| {
        let is_flags_value = follows_secret_flag(std::mem::replace(&mut previous, real), real);
        let content = real.trim_start();
        let indent = real.len() - content.len();
        // YAML lets a list's items stand as far out as its key.
        block = block
            .filter(|outer| content.is_empty() || indent > *outer || (indent == *outer && content.starts_with("- ")));
        let is_named = names_a_secret(real);
        let also = [also, if is_named || was_named { &["value"][..] } else { &[] }].concat();
        was_named = is_named;
        let is_edge = |edge: &str| real.contains(edge) && real.contains("PRIVATE KEY");
        in_key |= is_edge("-----BEGIN");
        let shown = match block.is_some() || in_key || is_flags_value {
            true => format!("{}{HIDDEN}", &real[..indent]),
            false => {
                let secret = secret_start(real, &also);
                if secret.is_some_and(|start| real[..start].ends_with(':')) {
                    block = Some(real.len() - real.trim_start_matches([' ', '\t', '-']).len());
                }
                line(real, secret)
            }
        };
        in_key &= !is_edge("-----END");
        Line::new(real, shown)
    };
    text.lines().map(masked).collect()
}

/// As in a pod's `name: DB_PASSWORD`, whose `value` is on the same line or the next.
fn names_a_secret(line: &str) -> bool {
    let words: Vec<_> = words(line).collect();
    words.windows(2).any(|pair| pair[0] == "name" && is_secret_name(pair[1]))
}

/// As in `--password`, whose value is the next line or the next item of a list.
pub fn follows_secret_flag(previous: &str, this: &str) -> bool {
    let is_flag = |word: &str| word.starts_with("--");
    let last = previous.trim_end_matches([' ', '\\', '"', '\'', ',']).rsplit(is_between_words).next();
    last.is_some_and(|last| is_flag(last) && is_secret_name(last))
        && !words(this).find(|word| *word != "-").is_some_and(is_flag)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(is_between_words).filter(|word| !word.is_empty())
}

fn is_between_words(c: char) -> bool {
    !c.is_ascii_alphanumeric() && !"-_.".contains(c)
}

fn line(real: &str, secret: Option<usize>) -> String {
    let visible = &real[..secret.unwrap_or(real.len())];
    let mut parts = visible.split("://");
    let mut shown = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        shown += &authority.rfind('@').map_or(format!("://{rest}"), |at| format!("://{HIDDEN}{}", &rest[at..]));
    }
    // A terminal must not take a file's bytes for commands.
    let shown = shown.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
    match secret {
        Some(_) if shown.ends_with(':') => format!("{shown} {HIDDEN}"),
        Some(_) => shown + HIDDEN,
        None => shown,
    }
}

/// Where a secret begins: after `name=`, `name:`, `--name ` or `--name,`. The rest of the line goes with it.
fn secret_start(line: &str, also: &[&str]) -> Option<usize> {
    line.match_indices(['=', ':', ' ', ',']).find_map(|(at, separator)| {
        let before = line[..at].trim_end_matches([' ', '"', '\'']);
        let name = before.rsplit(is_between_words).next()?;
        let is_named = matches!(separator, "=" | ":") || name.starts_with("--");
        ((is_named && (is_secret_name(name) || also.contains(&name))) || name == "Bearer").then_some(at + 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(real: &str) -> String {
        text(real, &["content"]).into_iter().map(|line| line.shown).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn no_common_way_to_write_a_secret_shows_it() {
        for real in [
            "Environment=\"DB_PASSWORD=hunter2\"",
            "export LICENSE_KEY='hunter2'",
            "  \"clientSecret\": \"hunter2\",",
            "api_token = hunter2",
            "ExecStart=/bin/x --password hunter2",
            "ExecStart=/bin/x --password \\\n  hunter2",
            "args:\n- --password\n- hunter2",
            "args: [\"--password\",\"hunter2\"]",
            "curl -H 'X-Thing: Bearer hunter2'",
            "HTTPS_PROXY=http://ana:hunter2@proxy:3128",
            "a\n-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
            "chpasswd:\n  list: |\n\n    root:hunter2",
            "tokens:\n- hunter2",
            "    client-key-data: hunter2",
            "- name: DB_PASSWORD\n  value: hunter2",
            "env: [{name: API_TOKEN, value: hunter2}]",
            "write_files:\n- content: |\n    hunter2\n  path: /a",
        ] {
            assert!(!shown(real).contains("hunter2") && shown(real).contains(HIDDEN), "{}", shown(real));
        }
    }

    #[test]
    fn what_is_around_a_secret_stays() {
        let unit = "ExecStart=/bin/x \\\n    --token-auth-file=/etc/tokens.csv \\\n    --v=2 https://a/b@c";
        assert_eq!(shown(unit), unit);
        assert_eq!(shown("- --enable-token-auth\n- --v=2"), "- --enable-token-auth\n- --v=2");
        assert_eq!(shown("- content: x\n  path: /a\nb: 1"), "- content: (hidden)\n  path: /a\nb: 1");
        assert_eq!(shown("-----BEGIN PRIVATE KEY-----\n-----END PRIVATE KEY-----\né"), "(hidden)\n(hidden)\né");
        assert_eq!(shown("p=http://a:b@c/d \u{1b}[2J"), "p=http://(hidden)@c/d \u{fffd}[2J");
    }
}
