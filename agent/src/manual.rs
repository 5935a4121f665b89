//! Tests that keep the manual true.

#[path = "../../tests/manual/mod.rs"]
mod pages;

use clap::CommandFactory;

use self::pages::Page;
use crate::Command;

#[test]
fn every_command_line_parses() {
    let refused = pages::refused_lines(&Command::command());
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

#[test]
fn the_agents_page_names_every_command() {
    let page = Page::all().into_iter().find(|page| page.path.ends_with("reference/agent.md")).unwrap();
    for command in Command::command().get_subcommands().map(clap::Command::get_name) {
        assert!(page.spans().any(|span| span.split(' ').next() == Some(command)), "{command}");
    }
}
