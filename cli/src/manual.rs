//! Tests that keep the manual true.

#[path = "../../tests/manual/mod.rs"]
mod pages;

use clap::CommandFactory;

use self::pages::Page;
use crate::Cli;

#[test]
fn every_command_line_parses() {
    let refused = pages::refused_lines(&Cli::command());
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        let text: String = page.prose.split('`').step_by(2).collect();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !(target.exists() && (anchor.is_empty() || has_heading(&Page::read(&target), anchor))) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// By GitHub's rule for anchors.
fn has_heading(page: &Page, anchor: &str) -> bool {
    page.prose.lines().filter(|line| line.starts_with('#')).any(|line| {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).eq(anchor.chars())
    })
}

#[test]
fn the_index_links_every_page() {
    let pages = Page::all();
    let index = pages.iter().find(|page| page.path.ends_with("docs/README.md")).unwrap();
    for page in pages.iter().filter(|page| !page.path.ends_with("README.md")) {
        let name = page.path.strip_prefix(index.path.parent().unwrap()).unwrap().display();
        assert!(index.prose.contains(&format!("]({name})")), "docs/README.md has no link to {name}");
    }
}

#[test]
fn the_commands_page_names_every_command_and_option() {
    let page = include_str!("../../docs/reference/commands.md");
    for command in Cli::command().get_subcommands() {
        let is_its_heading = |line: &str| line.split(' ').take(3).eq(["##", "berth", command.get_name()]);
        assert!(page.lines().any(is_its_heading), "{}", command.get_name());
        let arguments = command.get_subcommands().chain([command]).flat_map(clap::Command::get_arguments);
        for option in arguments.filter_map(clap::Arg::get_long) {
            assert!(page.contains(&format!("--{option}")), "--{option}");
        }
    }
}
