//! One run of a command. It has a runtime, and so a monotonic clock, of its own: a laptop's stops while it sleeps.

use std::{pin::Pin, time::Duration};

use anyhow::Result;
use tokio::{
    runtime::{Builder, Runtime},
    time::{advance, sleep},
};

use super::{
    millis,
    operator::{Command, File},
    world,
    world::Run,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blow {
    Killed,
    /// Ctrl-C.
    Interrupted,
    /// The lid is closed.
    Asleep(Duration),
    /// It does not run, and its clock does.
    Stalled(Duration),
    CutOff(Duration),
}

impl Blow {
    fn any() -> Self {
        let lasts = millis(5_000..120_000);
        let all = [Self::Killed, Self::Interrupted, Self::Asleep(lasts), Self::Stalled(lasts), Self::CutOff(lasts)];
        fastrand::choice(all).unwrap()
    }
}

pub struct Process {
    run: usize,
    work: Pin<Box<dyn Future<Output = Result<()>>>>,
    runtime: Runtime,
    /// The last one, and when it fell.
    blow: Option<(Blow, Duration)>,
}

impl Process {
    pub fn start(operator: &str, command: Command, file: File) -> Self {
        let run = world(|world| {
            let name = format!("{operator}#{}", world.runs.len());
            world.note(format_args!("{name} starts {command:?} with {file:?}"));
            world.runs.push(Run { name, file, ..Run::default() });
            world.runs.len() - 1
        });
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Self { run, work: Box::pin(command.run(file)), runtime, blow: None }
    }

    /// Lets it run for a while. Once it has ended, says whether it succeeded.
    pub fn turn(&mut self, time: Duration) -> Option<bool> {
        let (now, halt) = world(|world| {
            world.current = self.run;
            (world.now, world.run().halt.clone())
        });
        match self.blow {
            Some((Blow::Killed, _)) => return Some(false),
            Some((Blow::Asleep(lasts) | Blow::Stalled(lasts), since)) if now < since + lasts => return None,
            Some((Blow::Stalled(lasts), _)) => {
                self.blow = None;
                self.runtime.block_on(advance(lasts));
            }
            _ => {}
        }
        // An interrupted command that is then held up would end the whole test, as it ends itself.
        let (mut is_struck, is_spared) = (false, matches!(self.blow, Some((Blow::Interrupted, _))));
        let outcome = self.runtime.block_on(async {
            tokio::select! {
                biased;
                outcome = &mut self.work => return Some(outcome),
                () = halt.notified(), if !is_spared => is_struck = true,
                () = sleep(time) => {}
            }
            None
        });
        if is_struck {
            self.strike(Blow::any());
        }
        let outcome = outcome?;
        super::say(outcome.as_ref().map_or_else(|error| format!("error: {error:#}"), |()| "done".into()));
        Some(outcome.is_ok())
    }

    pub fn strike(&mut self, blow: Blow) {
        world(|world| {
            self.blow = Some((blow, world.now));
            let run = &mut world.runs[self.run];
            match blow {
                Blow::Interrupted => run.interrupt.notify_one(),
                Blow::CutOff(lasts) => run.cut_off_until = world.now + lasts,
                _ => {}
            }
            let name = run.name.clone();
            world.note(format_args!("{name} is {blow:?}"));
        });
    }
}
