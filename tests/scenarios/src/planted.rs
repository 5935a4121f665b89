//! Plants the bugs of `tests/planted/bugs.toml` in a copy of the tree, and requires that a test catches each.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::{process::Run, repository};

const SWITCH: &str = "BERTH_PLANTED";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bug {
    id: String,
    bug: String,
    file: String,
    find: String,
    replace: String,
    test: String,
    #[serde(default)]
    says: String,
}

/// With no `ids`, all of them.
pub fn run(ids: &[String]) -> Result<ExitCode> {
    let mut bugs = bugs()?;
    if let Some(unknown) = ids.iter().find(|id| bugs.iter().all(|bug| bug.id != **id)) {
        bail!("no bug is called {unknown}");
    }
    let target = env::var_os("CARGO_TARGET_DIR").map_or(Ok(repository("target")), std::path::absolute)?;
    let copy = target.join("planted");
    copy_tree(&copy, planted(&bugs)?)?;
    let tests = build(&copy, &target)?;

    bugs.retain(|bug| ids.is_empty() || ids.contains(&bug.id));
    let (mut passes, mut caught) = (BTreeMap::new(), 0);
    for Bug { id, bug, test, says, .. } in &bugs {
        let is_meant = |name: &str| name == test || name.ends_with(&format!("::{test}"));
        let named: Vec<_> = tests.iter().filter(|(name, _)| is_meant(name)).collect();
        let [(name, program)] = named[..] else { bail!("{id}: {} tests are called {test}", named.len()) };
        let try_with = |id: &str| {
            // A test that hangs has caught nothing.
            let mut command = Command::new("timeout");
            command.arg("900").arg(program).args(["--exact", name]).env(SWITCH, id).current_dir(&copy).output()
        };
        if !passes.contains_key(name) {
            passes.insert(name, try_with("")?.status.success());
        }
        if !passes[name] {
            println!("MISSED {id:<11} {name} does not pass without it");
            continue;
        }
        let output = try_with(id)?;
        let said = String::from_utf8_lossy(&output.stdout);
        let is_caught = output.status.code() == Some(101) && said.contains(says.as_str());
        println!("{} {id:<11} {bug}", if is_caught { "caught" } else { "MISSED" });
        if !is_caught {
            println!("{said}");
        }
        caught += usize::from(is_caught);
    }
    println!("{caught} of {} planted bugs were caught", bugs.len());
    Ok(if caught == bugs.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn bugs() -> Result<Vec<Bug>> {
    let mut file: BTreeMap<String, _> = toml::from_str(&fs::read_to_string(repository("tests/planted/bugs.toml"))?)?;
    file.remove("bugs").context("bugs.toml has no bugs")
}

/// The files that differ in the copy. Each bug is behind a switch, so that one build serves them all.
fn planted(bugs: &[Bug]) -> Result<BTreeMap<&str, String>> {
    let mut files = BTreeMap::new();
    let mut edit = |file, find: &str, replace: &str| {
        let text = files.remove(file).map_or_else(|| fs::read_to_string(repository(file)), Ok)?;
        ensure!(text.matches(find).count() == 1, "`{find}` must occur once in {file}");
        files.insert(file, text.replace(find, replace));
        Ok(())
    };
    for Bug { id, file, find, replace, .. } in bugs {
        let is_on = format!("std::env::var({SWITCH:?}).is_ok_and(|id| id == {id:?})");
        edit(file.as_str(), find, &replace.replace("PLANTED", &is_on)).with_context(|| id.clone())?;
    }
    // The switch must reach the programs that tests start.
    let all_but_switch = format!(".env_clear().envs(std::env::vars_os().filter(|(name, _)| name == {SWITCH:?}))");
    edit("agent/src/tests/metadata.rs", ".env_clear()", &all_but_switch)?;
    edit("cli/tests/cli/sandbox.rs", ".env_clear()", &all_but_switch)?;
    // Under its own name, this CLI would take the real one's place in the target folder.
    edit("cli/Cargo.toml", "[lints]", "[[bin]]\nname = 'berth-planted'\npath = 'src/main.rs'\n[lints]")?;
    edit("cli/tests/cli/sandbox.rs", "CARGO_BIN_EXE_berth", "CARGO_BIN_EXE_berth-planted")?;
    Ok(files)
}

/// A file that is already right is not touched, so that cargo builds only what has changed.
fn copy_tree(copy: &Path, mut planted: BTreeMap<&str, String>) -> Result<()> {
    let listed =
        Command::new("git").args(["ls-files", "-zco", "--exclude-standard"]).current_dir(repository("")).text()?;
    let names: Vec<_> = listed.split('\0').filter(|name| repository(name).is_file()).collect();
    for name in &names {
        let (from, to) = (repository(name), copy.join(name));
        let content = planted.remove(*name).map_or_else(|| fs::read(&from), |text| Ok(text.into()))?;
        if !fs::read(&to).is_ok_and(|old| old == content) {
            fs::create_dir_all(to.parent().unwrap_or(copy))?;
            fs::write(&to, content)?;
        }
    }
    let present = Command::new("find").arg(copy).args(["-type", "f", "-printf", r"%P\0"]).text()?;
    let mut stale = present.split_terminator('\0').filter(|name| !names.contains(name));
    Ok(stale.try_for_each(|name| fs::remove_file(copy.join(name)))?)
}

/// Returns each of the product's tests, with the program that has it.
fn build(copy: &Path, target: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut cargo = Command::new("cargo");
    cargo.args(["test", "--locked", "--workspace", "--no-run", "--message-format=json-render-diagnostics"]);
    cargo.args(["--lib", "--bin=berth-agent", "--bin=berth-planted", "--test=cli", "--test=model"]);
    // Every crate of the product depends on this one, so all get new hashes, and the AWS SDK keeps its own.
    cargo.args(["--config", "profile.dev.package.berth-shared.codegen-units=255"]);
    cargo.arg("--manifest-path").arg(copy.join("Cargo.toml")).arg("--target-dir").arg(target);
    // From inside the copy, cargo would add up both trees' rustflags, and compile the SDK again.
    let (code, messages, _) = cargo.current_dir(repository("")).watch()?;
    ensure!(code == Some(0), "the planted copy does not build");

    let mut tests = Vec::new();
    for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let Some(program) = message["executable"].as_str().filter(|_| message["profile"]["test"] == true) else {
            continue;
        };
        let listed = Command::new(program).arg("--list").text()?;
        tests.extend(listed.lines().filter_map(|line| Some((line.strip_suffix(": test")?.into(), program.into()))));
    }
    Ok(tests)
}

#[test]
fn each_bug_still_has_its_one_place() {
    planted(&bugs().unwrap()).unwrap();
}
