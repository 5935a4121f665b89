//! Live progress of one task: redrawn in place on a terminal, a plain line for each change elsewhere.

use std::{collections::BTreeMap, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::Instant;

use super::{LIVE, say};

/// More would push other stacks off the screen.
const MOST_NODE_LINES: usize = 8;

pub struct Task {
    name: String,
    started: Instant,
    bar: ProgressBar,
    state: String,
    nodes: BTreeMap<String, String>,
}

impl Task {
    pub fn start(name: &str, state: &str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {prefix} [{elapsed}] {msg}").expect("a valid template");
        let bar = LIVE.add(ProgressBar::new_spinner().with_style(style).with_prefix(name.to_owned()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        let (started, nodes) = (Instant::now(), BTreeMap::new());
        let mut task = Self { name: name.to_owned(), started, bar, state: String::new(), nodes };
        task.show(state);
        task
    }

    pub fn show(&mut self, state: &str) {
        if self.bar.is_hidden() && state != self.state {
            say(format_args!("{}: {state}", self.name));
        }
        state.clone_into(&mut self.state);
        self.bar.set_message(screenful(&self.state, &self.nodes));
    }

    /// `nodes` holds a line for each instance id.
    pub fn show_nodes(&mut self, nodes: BTreeMap<String, String>) {
        if self.bar.is_hidden() {
            for (id, line) in nodes.iter().filter(|(id, line)| self.nodes.get(*id) != Some(line)) {
                say(format_args!("{}: {id}: {line}", self.name));
            }
        }
        self.nodes = nodes;
        self.bar.set_message(screenful(&self.state, &self.nodes));
    }

    pub fn finish(self, outcome: &str) {
        self.bar.finish_and_clear();
        say(format_args!("{}: {outcome} ({}s)", self.name, self.started.elapsed().as_secs()));
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        LIVE.remove(&self.bar);
    }
}

/// Nodes that are ready go last, so that those cut off are the ones nobody waits for.
fn screenful(state: &str, nodes: &BTreeMap<String, String>) -> String {
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|(_, line)| line.starts_with("ready"));
    let mut text = state.to_owned();
    text.extend(nodes.iter().take(MOST_NODE_LINES).map(|(id, line)| format!("\n    {id}  {line}")));
    if nodes.len() > MOST_NODE_LINES {
        text += &format!("\n    and {} more", nodes.len() - MOST_NODE_LINES);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_pool_shows_the_nodes_that_are_not_ready_first() {
        let mut nodes: BTreeMap<_, _> = (10..30).map(|n| (format!("i-{n}"), "ready in 9.00s".to_owned())).collect();
        nodes.insert("i-99".into(), "booting: unseal".into());
        let text = screenful("creating", &nodes);
        assert!(text.starts_with("creating\n    i-99  booting: unseal\n"), "{text}");
        assert!(text.ends_with("\n    and 13 more"), "{text}");
    }
}
