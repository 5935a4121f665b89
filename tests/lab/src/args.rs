//! The command line. A `Request` also travels to the server as JSON.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use serde::{Deserialize, Serialize};

use crate::{
    account::{faults::Fault, seed::Seed},
    plain::{Identity, Launch},
};

/// Real nodes and a simulated AWS on one Linux machine. Needs root, and tests/lab/setup.sh.
#[derive(Parser)]
pub struct Args {
    /// The lab's folder
    #[arg(long, env = "BERTH_LAB_DIR")]
    pub dir: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start the lab in the background
    Up(Settings),
    /// Remove everything that the lab made, except its logs
    Down,
    /// Print the variables that a client on this machine needs
    Env {
        #[arg(long)]
        json: bool,
        /// Give the credentials of user/NAME or role/NAME/SESSION, not the operator's
        #[arg(long = "as", value_name = "WHO")]
        person: Option<String>,
    },
    /// Run a command in a node
    Exec {
        instance: String,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Print a node's journal, also after its termination
    Journal { instance: String },
    /// Print what a node wrote to its console
    Console { instance: String },
    /// List every call made to the simulated AWS
    Calls,
    /// List every request made to the lab's web server
    Requests,
    /// List every event sent to CloudWatch Logs
    LogEvents,
    #[command(flatten)]
    Request(Request),
    #[command(hide = true)]
    Serve,
    #[command(hide = true)]
    Watch { owner: u32 },
}

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Settings {
    #[arg(long)]
    pub region: String,
    /// The agent to bake into the baked image
    #[arg(long, value_parser = existing_path)]
    pub agent: PathBuf,
    /// The script that bakes it in, given the agent and the image's root
    #[arg(long, value_name = "SCRIPT", value_parser = existing_path)]
    pub bake: PathBuf,
    /// Take the lab down when this process ends
    #[arg(long, value_name = "PID")]
    pub owner: Option<u32>,
    /// Seed any well-formed id on first sight
    #[arg(long)]
    pub adopt: bool,
    /// Give nodes the images of flannel, the cloud controller and CoreDNS, and no pod network of the lab's
    #[arg(long)]
    pub stand_ins: bool,
    /// Where setup.sh put its files
    #[arg(long, env = "BERTH_LAB_CACHE", default_value = "/var/cache/berth-lab")]
    pub cache: PathBuf,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Request {
    /// Make something exist in the account, under the id given
    #[command(subcommand)]
    Seed(Seed),
    /// List instances
    Instances,
    /// List volumes, except root volumes
    Volumes,
    /// List Elastic IPs and network interfaces, except primary ones
    Addresses,
    /// List stacks and the signals that they received
    Stacks,
    /// Reboot a node, and return once its new boot has begun
    Reboot {
        instance: String,
        /// Stop a machine at once, so that it loses what it has not written to a disk
        #[arg(long)]
        power_cut: bool,
    },
    /// Begin to terminate an instance, with no hook; its group replaces it
    Terminate { instance: String },
    /// Have an instance's group terminate it and shrink, as an autoscaler does
    ScaleIn { instance: String },
    /// Give a spot instance notice, and terminate it when that runs out
    Interrupt {
        instance: String,
        #[arg(long, default_value_t = 120)]
        seconds: u16,
    },
    /// Destroy a volume, and the instance that holds it
    LoseVolume { volume: String },
    /// Terminate a zone's instances, and refuse all work there until `fault clear`
    LoseZone { zone: String },
    /// Set the desired size of a stack's group
    Scale { stack: String, size: usize },
    /// Launch one plain instance and print its id
    Launch(Launch),
    /// Terminate a launched instance, boot its disks as a new one, and print the new id
    Relaunch {
        instance: String,
        #[command(flatten)]
        identity: Identity,
    },
    /// List the paths of a node's root filesystem that differ from its image
    Changes { instance: String },
    /// Make the simulated AWS misbehave
    #[command(subcommand)]
    Fault(FaultRequest),
    #[command(hide = true)]
    SignIn { person: String },
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum FaultRequest {
    Add(Box<Fault>),
    Clear,
}

pub fn existing_path(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}
