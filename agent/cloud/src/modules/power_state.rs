//! `power_state`: reboots or shuts down, once the agent has ended and so recorded the boot's outcome.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::{Op, Program},
    system::{SystemOp, or_skip},
};

pub const MODULE: Module = Module::new("power_state_change", Stage::Final, Frequency::Instance, &["power_state"], plan);

/// `cat` ends with its input, which the agent holds open. The arguments are the timeout, the three of `shutdown`,
/// and then the condition.
const SCRIPT: &str = r#"timeout "$1" cat; mode=$2 delay=$3 message=$4; shift 4
"$@" </dev/null || { echo "power_state: the condition ended with $?, so nothing is done"; exit; }
exec shutdown "$mode" "$delay" ${message:+"$message"}"#;

fn plan(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let config = config.get("power_state");
    let program = config.value().and_then(|_| or_skip(&config, program(&config))?);
    Ok(program.map(|program| SystemOp::Outlive(program).into()).into_iter().collect())
}

fn program(config: &Field<'_>) -> Result<Option<Program>> {
    let [mode, delay, message, timeout, condition] =
        ["mode", "delay", "message", "timeout", "condition"].map(|key| config.get(key));
    config.map()?;
    let flag = match mode.required_text()? {
        "reboot" => "-r",
        "poweroff" => "-P",
        "halt" => "-H",
        _ => return Err(mode.error("must be reboot, poweroff or halt")),
    };
    let delay = match delay.text_or("now")? {
        "now" => "now".into(),
        text => format!("+{}", text.parse::<u32>().map_err(|_| delay.error("must be `now`, or a number of minutes"))?),
    };
    let seconds = timeout.value().map_or(Some(30.0), |seconds| seconds.number());
    // To `timeout`, zero means for ever.
    let seconds = seconds.ok_or_else(|| timeout.error("must be a number of seconds"))?.max(0.001).to_string();
    let (test, proviso) = match condition.value().map(|value| value.bare_boolean()) {
        None | Some(Some(true)) => (vec!["true".into()], ""),
        Some(Some(false)) => return Ok(None),
        Some(None) if condition.is_list() => (condition.texts()?, ", if the condition holds"),
        Some(None) => (vec!["sh".into(), "-c".into(), condition.required_text()?.into()], ", if the condition holds"),
    };
    if test.is_empty() {
        return Err(condition.error("must be true, false or a command"));
    }
    let words = ["sh", "-c", SCRIPT, "power_state", &seconds, flag, &delay, message.text_or("")?].map(String::from);
    Ok(Some(Program::new(words.into_iter().chain(test)).label(format!("{} ({delay}){proviso}", mode.required_text()?))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    fn arguments(yaml: &str) -> Vec<String> {
        match &plan(MODULE, "rhel", &format!("power_state: {yaml}")).ops[..] {
            [Op::System(SystemOp::Outlive(program))] => program.words[4..].to_vec(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_users_text_stays_in_arguments() {
        assert_eq!(arguments("{mode: reboot}"), ["30", "-r", "now", "", "true"]);
        assert_eq!(
            arguments("{mode: poweroff, delay: '+5', timeout: 0, message: $(bye), condition: test -e /x}"),
            ["0.001", "-P", "+5", "$(bye)", "sh", "-c", "test -e /x"]
        );
        assert_eq!(arguments("{mode: halt, delay: 1, condition: [test, a b]}"), ["30", "-H", "+1", "", "test", "a b"]);
        assert_eq!(arguments("{mode: halt, condition: false}"), [""; 0]);
    }

    #[test]
    fn a_fault_leaves_the_machine_running() {
        for yaml in ["reboot", "{}", "{mode: sleep}", "{mode: halt, delay: soon}", "{mode: halt, condition: []}"] {
            let planned = plan(MODULE, "debian", &format!("power_state: {yaml}"));
            assert_eq!((planned.ops.len(), planned.notices.len()), (0, 1), "{yaml}");
        }
    }
}
