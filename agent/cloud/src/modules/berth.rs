//! `berth`: takes a tagged volume and its address before the config stage, and signals after the last module.

use std::fmt;

use berth_plan::claim::{DEFAULT_TIMEOUT_SECONDS, Readiness, Recipient, Request};
use berth_shared::spec::{AddressKind, Filesystem};

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage, Standing},
    op::Op,
};

/// A gate, so that no command writes to the root disk where the volume should be.
pub const CLAIM: Module =
    Module::new("berth", Stage::Config, Frequency::Always, &["berth"], claim).standing(Standing::Gate);
pub const CONCLUDE: Module =
    Module::new("berth_signal", Stage::Final, Frequency::Always, &["berth"], conclude).standing(Standing::Closing);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BerthOp {
    Claim(Request),
    Conclude { readiness: Readiness, timeout_seconds: u64 },
}

fn claim(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let berth = config.get("berth").map()?;
    let [tags, mount, filesystem, address] = ["tags", "mount", "filesystem", "address"].map(|key| berth.get(key));
    if !berth.is_present() {
        return Ok(Vec::new());
    }
    let pair = |(key, value): (&str, Field<'_>)| Ok((key.to_owned(), value.required_text()?.to_owned()));
    let request = Request {
        tags: tags.entries()?.into_iter().map(pair).collect::<Result<_>>()?,
        mount: mount.text()?.map(str::to_owned),
        filesystem: one_of(&filesystem, Filesystem::ALL, Filesystem::name)?.unwrap_or(Filesystem::Ext4),
        address: one_of(&address, AddressKind::ALL, AddressKind::name)?,
        timeout_seconds: timeout_seconds(&berth)?,
    };
    request.check().map_err(|flaw| berth.get(flaw.setting).error(format!("is not valid: {}", flaw.rule)))?;
    if filesystem.is_present() && request.mount.is_none() {
        filesystem.warn("has no effect without `mount`");
    }
    Ok(vec![Op::Berth(BerthOp::Claim(request))])
}

/// Tolerant of a faulty timeout, which the claim reports: the stack must still hear of that.
fn conclude(config: &Field<'_>, _: &Facts) -> Result<Vec<Op>> {
    let berth = config.get("berth");
    let (ready, signal) = (berth.get("ready"), berth.get("signal").map()?);
    let [stack, resource] = ["stack", "resource"].map(|key| signal.get(key));
    let recipient =
        || Ok(Recipient { stack: stack.required_text()?.into(), resource: resource.required_text()?.into() });
    let readiness = Readiness {
        command: ready.text()?.map(str::to_owned),
        signal: signal.is_present().then(recipient).transpose()?,
    };
    if readiness == Readiness::default() {
        return Ok(Vec::new());
    }
    let timeout_seconds = timeout_seconds(&berth).unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    Ok(vec![Op::Berth(BerthOp::Conclude { readiness, timeout_seconds })])
}

fn timeout_seconds(berth: &Field<'_>) -> Result<u64> {
    Ok(berth.get("timeout").integer()?.map_or(DEFAULT_TIMEOUT_SECONDS, |seconds| seconds.try_into().unwrap_or(0)))
}

fn one_of<T: Copy, const N: usize>(
    field: &Field<'_>,
    values: [T; N],
    name: fn(T) -> &'static str,
) -> Result<Option<T>> {
    let unknown = || field.error(format!("must be {}", values.map(name).join(" or ")));
    field.text()?.map(|text| values.into_iter().find(|value| name(*value) == text).ok_or_else(unknown)).transpose()
}

impl fmt::Display for BerthOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(Request { tags, mount, filesystem, address, timeout_seconds }) => {
                let tags: Vec<_> = tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "within {timeout_seconds} s, claim a volume tagged {}", tags.join(", "))?;
                address.iter().try_for_each(|kind| write!(f, " and its {}", kind.name()))?;
                mount.iter().try_for_each(|path| write!(f, ", and mount it as {} at {path}", filesystem.name()))
            }
            Self::Conclude { readiness: Readiness { command, signal }, .. } => {
                let wait = command.as_ref().map(|_| "wait for the ready command".to_owned());
                let signal = signal.as_ref().map(|to| format!("signal {} of stack {}", to.resource, to.stack));
                f.write_str(&wait.into_iter().chain(signal).collect::<Vec<_>>().join(", then "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    #[test]
    fn each_key_reaches_the_claim_or_the_signal() {
        let yaml = "berth: {tags: {app: db, on: off}, mount: /db, filesystem: xfs, address: eip, timeout: 60,
            ready: secret, signal: {stack: s, resource: Group}}";
        assert_eq!(
            plan(CLAIM, "debian", yaml).lines(),
            ["within 60 s, claim a volume tagged app=db, on=off and its eip, and mount it as xfs at /db"]
        );
        assert_eq!(
            plan(CONCLUDE, "debian", yaml).lines(),
            ["wait for the ready command, then signal Group of stack s"]
        );
        assert!(plan(CLAIM, "debian", "{}").ops.is_empty() && plan(CONCLUDE, "debian", "{}").ops.is_empty());
    }

    // NET-3
    #[test]
    fn a_faulty_claim_takes_nothing_and_still_signals() {
        for (setting, key) in
            [("tags: {}", "tags"), ("tags: {a: }", "tags.a"), ("tags: {a: b}, address: ip", "address")]
        {
            let yaml = format!("berth: {{{setting}, signal: {{stack: s, resource: r}}}}");
            let error = format!("{:?}", plan(CLAIM, "debian", &yaml).error);
            assert!(error.contains(&format!("`berth.{key}`")), "{error}");
            assert_eq!(plan(CONCLUDE, "debian", &yaml).lines(), ["signal r of stack s"]);
        }
    }
}
