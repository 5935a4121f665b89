//! `output`: where each stage's commands print.

use crate::{field::Field, module::Stage, paths};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sink {
    /// The journal and the console, and nowhere else.
    Inherited,
    /// Those, and the end of this file.
    Tee(String),
    Append(String),
    Overwrite(String),
    /// The input of a shell command.
    Pipe(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    pub out: Sink,
    pub error: Sink,
}

pub fn of(stage: Stage, config: &Field<'_>) -> Output {
    let output = config.get("output");
    if !output.is_present() {
        let log = Sink::Tee(paths::OUTPUT_LOG.into());
        return Output { out: log.clone(), error: log };
    }
    if !output.is_map() && output.value().is_some() {
        output.warn("must be a map, such as {all: \">> FILE\"}");
    }
    let (own, all) = (output.get(["init", "init", "config", "final"][stage as usize]), output.get("all"));
    let (for_own, for_all) = (streams(&own), streams(&all));
    if own.is_present() { for_own } else { for_all }
}

fn streams(field: &Field<'_>) -> Output {
    let targets = match field.items() {
        Ok(items) => items,
        Err(_) if field.is_map() => vec![field.get("output"), field.get("error")],
        Err(_) => vec![field.clone(), field.clone()],
    };
    let text = |index: usize| {
        let target: &Field<'_> = targets.get(index)?;
        target.text().inspect_err(|_| target.warn("must be text")).ok()?.map(str::trim)
    };
    let out = sink(text(0));
    Output { error: if text(1) == Some("&1") { out.clone() } else { sink(text(1)) }, out }
}

fn sink(text: Option<&str>) -> Sink {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Sink::Inherited };
    let after = |sign| text.strip_prefix(sign).map(|rest: &str| rest.trim().to_owned());
    match (after("|"), after(">>"), after(">")) {
        (Some(command), ..) if command == format!("tee -a {}", paths::OUTPUT_LOG) => {
            Sink::Tee(paths::OUTPUT_LOG.into())
        }
        (Some(command), ..) => Sink::Pipe(command),
        (_, Some(path), _) => Sink::Append(path),
        (.., Some(path)) => Sink::Overwrite(path),
        _ => Sink::Append(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{field::Ledger, read};

    #[test]
    fn a_stage_has_its_own_targets_or_those_of_all() {
        let config = read::config("output: {all: /a, config: ['> /b', '&1'], final: {error: '| logger'}}");
        let ledger = Ledger::default();
        let pair = |stage| {
            let Output { out, error } = of(stage, &ledger.root(&config));
            [out, error]
        };
        assert_eq!(pair(Stage::Network), [Sink::Append("/a".into()), Sink::Append("/a".into())]);
        assert_eq!(pair(Stage::Config), [Sink::Overwrite("/b".into()), Sink::Overwrite("/b".into())]);
        assert_eq!(pair(Stage::Final), [Sink::Inherited, Sink::Pipe("logger".into())]);
    }
}
