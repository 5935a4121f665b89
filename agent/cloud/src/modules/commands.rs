//! `bootcmd` and `runcmd`: a list that becomes one shell script.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::{Op, Program},
    paths,
};

pub const BOOTCMD: Module = Module::new("bootcmd", Stage::Network, Frequency::Always, &["bootcmd"], bootcmd);
pub const RUNCMD: Module = Module::new("runcmd", Stage::Config, Frequency::Instance, &["runcmd"], runcmd);

fn bootcmd(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let Some(script) = script(&config.get("bootcmd"))? else { return Ok(Vec::new()) };
    let path = format!("{}/bootcmd", paths::RUN);
    let shell = Program::new(["/bin/sh", &path]).env("INSTANCE_ID", facts.instance.instance_id());
    Ok(vec![Op::write(path, script, 0o600), Op::Run(shell)])
}

/// Only writes the script: `scripts_user` runs it.
fn runcmd(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let path = format!("{}/scripts/runcmd", facts.folder());
    Ok(script(&config.get("runcmd"))?.map(|script| Op::write(path, script, 0o700)).into_iter().collect())
}

fn script(commands: &Field<'_>) -> Result<Option<String>> {
    if commands.value().is_none() {
        if commands.is_present() {
            commands.warn("is empty");
        }
        return Ok(None);
    }
    let mut script = "#!/bin/sh\n".to_owned();
    for command in commands.items()?.iter().filter(|command| command.value().is_some()) {
        if command.is_map() {
            return Err(command.error("is a map, because it has `: ` in it: put the command in quotes"));
        }
        script += &if command.is_list() { quoted(command)? } else { command.required_text()?.to_owned() };
        script.push('\n');
    }
    Ok(Some(script))
}

fn quoted(command: &Field<'_>) -> Result<String> {
    let quote = |word: &Field<'_>| Ok(format!("'{}'", word.required_text()?.replace('\'', r"'\''")));
    Ok(command.items()?.iter().map(quote).collect::<Result<Vec<_>>>()?.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    // PARSE-3
    #[test]
    fn text_is_kept_as_written_and_words_are_quoted() {
        let planned = plan(BOOTCMD, "debian", "bootcmd:\n- cd /; echo $X\n-\n- [chmod, 0644, off, \"it's $X\"]\n");
        let script = planned.file("/run/cloud-init/bootcmd", None).unwrap();
        assert_eq!(script, "#!/bin/sh\ncd /; echo $X\n'chmod' '0644' 'off' 'it'\\''s $X'\n");
    }

    // LOG-1
    #[test]
    fn a_command_that_yaml_reads_as_a_map_is_named_by_position() {
        let error = plan(RUNCMD, "debian", "runcmd:\n- ls\n- echo secret: x\n").error.unwrap();
        assert!(error.starts_with("`runcmd[1]` is a map") && !error.contains("secret"), "{error}");
    }
}
