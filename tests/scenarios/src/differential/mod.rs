//! Boots each case's user-data under cloud-init and under berth, and compares the two nodes.

pub mod case;
pub mod node;
pub mod normal;
pub mod verdict;

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::{self, ScopedJoinHandle},
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::Parser;

use self::{
    case::{Boot, Case},
    node::{Kind, Node},
};
use crate::{
    lab::{self, Lab},
    scenarios::Outcome,
};

/// The case whose nodes differ whatever they run, to show that differences are seen.
const PLANTED: &str = "planted";
const LINES_SHOWN: usize = 40;

#[derive(Parser)]
pub struct Options {
    /// Names of files in tests/scenarios/cases, in which * stands for any text. Default: all
    cases: Vec<String>,
    /// Leave out the reboot and the new instance id
    #[arg(long)]
    first_boot: bool,
    /// Give both nodes cloud-init, to test the cases themselves
    #[arg(long)]
    against_itself: bool,
    /// Take cloud-init's side from a copy of an earlier run's reference/cases, where the user-data is the same
    #[arg(long, value_name = "DIR")]
    recall: Option<PathBuf>,
    /// How many pairs of nodes run at once
    #[arg(long, default_value = "3")]
    jobs: std::num::NonZeroUsize,
}

pub fn quick() -> Result<Outcome> {
    let names = Case::all()?.into_iter().filter(|case| case.quick).map(|case| case.name);
    run_in("cloud-init", &Options { cases: names.collect(), ..Options::parse_from([""]) })
}

pub fn all() -> Result<Outcome> {
    run_in("cloud-init-all", &Options::parse_from([""]))
}

pub fn run(options: &Options) -> Result<Outcome> {
    run_in("compare", options)
}

/// Runs with different names have their own labs, and so can overlap.
fn run_in(name: &str, options: &Options) -> Result<Outcome> {
    let mut cases = Case::all()?;
    for pattern in &options.cases {
        ensure!(cases.iter().any(|case| normal::fits(pattern, &case.name)), "there is no case {pattern}");
    }
    cases.retain(|case| options.cases.is_empty() || options.cases.iter().any(|it| normal::fits(it, &case.name)));
    cases.retain(|case| !(options.against_itself && case.berth_only));

    // An instance id is unique within a lab, so each side has its own.
    let [reference, subject] = both(["reference", "subject"], |side| {
        let lab = Lab::up(&format!("{name}/{side}"), "eu-west-1", lab::Options::default())?;
        node::write(&lab.folder, "lab/web/side", side)?;
        Ok(lab)
    })?;
    let comparison = Comparison { options, reference, subject, boots: AtomicUsize::new(0) };
    let next = AtomicUsize::new(0);
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let mine = turns.map_while(|index| Some((cases.get(index)?, index + 10)));
        mine.filter(|(case, number)| !comparison.report(case, *number)).map(|(case, _)| &*case.name).collect::<Vec<_>>()
    };
    let mut failed: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..options.jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(join).collect()
    });
    failed.sort_unstable();

    let (passed, boots) = (cases.len() - failed.len(), comparison.boots.load(Relaxed));
    println!("    {passed} of {} cases passed, in {boots} boots", cases.len());
    let folder = &Lab::at(name).folder;
    ensure!(failed.is_empty(), "{} (observations and logs: {}/*/cases)", failed.join(" "), folder.display());
    Ok(Outcome::Passed)
}

struct Comparison<'a> {
    options: &'a Options,
    reference: Lab,
    subject: Lab,
    boots: AtomicUsize,
}

impl Comparison<'_> {
    /// Says whether the case passed.
    fn report(&self, case: &Case, number: usize) -> bool {
        let started = Instant::now();
        let faults = self.faults(case, number).unwrap_or_else(|error| vec![format!("{error:#}")]);
        let result = if faults.is_empty() { "ok" } else { "FAILED (- cloud-init, + berth)" };
        let mut lines =
            vec![format!("    {}: {} ({} s) ... {result}", case.name, case.shows, started.elapsed().as_secs())];
        lines.extend(faults.iter().take(LINES_SHOWN).map(|fault| format!("        {fault}")));
        lines.extend((faults.len() > LINES_SHOWN).then(|| format!("        and {} more", faults.len() - LINES_SHOWN)));
        println!("{}", lines.join("\n"));
        faults.is_empty()
    }

    /// A fault that lasts is given for the first boot that has it.
    fn faults(&self, case: &Case, number: usize) -> Result<Vec<String>> {
        let boots = &Boot::ALL[..if self.options.first_boot { 1 } else { Boot::ALL.len() }];
        let kind = if self.options.against_itself { Kind::CloudInit } else { Kind::Berth };
        let live = |(lab, kind)| {
            let mut node = Node::new(lab, kind, case, number)?;
            boots.iter().try_for_each(|boot| node.go_through(*boot))?;
            self.boots.fetch_add(boots.len(), Relaxed);
            node.save_logs()?;
            Ok(node.folder())
        };
        let [reference, subject] = match self.recalled(case) {
            _ if case.berth_only => live((&self.subject, kind)).map(|folder| [folder.clone(), folder])?,
            Some(folder) => [folder, live((&self.subject, kind))?],
            None => both([(&self.reference, Kind::CloudInit), (&self.subject, kind)], live)?,
        };

        let (mut faults, mut earlier) = (Vec::new(), BTreeSet::new());
        for &boot in boots {
            let (first, second) = (reference.join(boot.name()), subject.join(boot.name()));
            let declared = if kind == Kind::Berth || case.name == PLANTED { case.declared(boot) } else { Vec::new() };
            let mut found =
                verdict::unmet(case.expect.get(&boot).map_or("", String::as_str), &fs::read_to_string(&first)?);
            found.extend(verdict::undeclared_or_absent(&verdict::difference(&first, &second)?, declared));
            faults.extend(found.iter().filter(|it| !earlier.contains(*it)).map(|it| format!("[{}] {it}", boot.name())));
            earlier.extend(found);
        }
        Ok(faults)
    }

    fn recalled(&self, case: &Case) -> Option<PathBuf> {
        let folder = self.options.recall.as_ref()?.join(&case.name);
        let is_whole = Boot::ALL.iter().all(|boot| folder.join(boot.name()).exists());
        (is_whole && fs::read(folder.join("user-data")).ok()? == case.user_data().ok()?).then_some(folder)
    }
}

fn both<T: Send, U: Send>([one, other]: [T; 2], act: impl Fn(T) -> Result<U> + Sync) -> Result<[U; 2]> {
    thread::scope(|scope| {
        let other = scope.spawn(|| act(other));
        Ok([act(one)?, join(other)?])
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
