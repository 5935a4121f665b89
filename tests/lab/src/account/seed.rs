//! Things that "already exist" in the account.

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Account, Kind, Resource};
use crate::{error::Result, network::dns::canonical};

#[derive(clap::Subcommand, Serialize, Deserialize)]
pub enum Seed {
    Vpc {
        id: String,
        #[arg(long)]
        cidr: Ipv4Net,
    },
    /// A subnet that gives public addresses and has a gateway, or with --private a NAT
    Subnet {
        id: String,
        #[arg(long)]
        vpc: String,
        #[arg(long)]
        zone: String,
        #[arg(long)]
        cidr: Ipv4Net,
        #[arg(long)]
        private: bool,
    },
    InternetGateway {
        id: String,
        #[arg(long)]
        vpc: String,
    },
    /// A table whose default route is a gateway, or with --private a NAT
    RouteTable {
        id: String,
        #[arg(long)]
        vpc: String,
        #[arg(long)]
        private: bool,
    },
    /// A NAT gateway that works from any subnet
    NatGateway {
        id: String,
    },
    /// A group with no rules
    SecurityGroup {
        id: String,
    },
    HostedZone {
        id: String,
        #[arg(long)]
        name: String,
    },
    KeyPair {
        name: String,
    },
    Bucket {
        name: String,
    },
    KmsKey {
        arn: String,
    },
    /// Another id for the stock image, or for the baked one
    Image {
        id: String,
        #[arg(long)]
        baked: bool,
    },
}

const DEFAULT_VPC: &str = "vpc-0defa017000000001";
const DEFAULT_SUBNET: &str = "subnet-0defa017000000001";

impl Account {
    pub fn seed(&mut self, seed: Seed) {
        let (kind, id, properties) = match seed {
            Seed::Vpc { id, cidr } => (Kind::Vpc, id, json!({ "CidrBlock": cidr, "EnableDnsHostnames": true })),
            Seed::Subnet { id, vpc, zone, cidr, private } => {
                let properties = json!({
                    "VpcId": vpc, "AvailabilityZone": zone, "CidrBlock": cidr, "Private": private, "MapPublicIpOnLaunch": !private,
                });
                (Kind::Subnet, id, properties)
            }
            Seed::InternetGateway { id, vpc } => (Kind::Gateway, id, json!({ "VpcId": vpc })),
            Seed::RouteTable { id, vpc, private } => {
                (Kind::RouteTable, id, json!({ "VpcId": vpc, "Private": private }))
            }
            Seed::NatGateway { id } => (Kind::Nat, id, json!({})),
            Seed::SecurityGroup { id } => (Kind::SecurityGroup, id, json!({})),
            Seed::HostedZone { id, name } => (Kind::HostedZone, id, json!({ "Name": canonical(&name) })),
            Seed::KeyPair { name } => (Kind::KeyPair, name, json!({})),
            Seed::Bucket { name } => (Kind::Bucket, name, json!({})),
            Seed::KmsKey { arn } => (Kind::Key, arn.trim_start_matches(&self.arn("kms", "key/")).into(), json!({})),
            // Both names of a root device occur on AWS, so a client has to ask.
            Seed::Image { id, baked } => (
                Kind::Image,
                id,
                json!({ "Baked": baked, "RootDeviceName": if baked { "/dev/xvda" } else { "/dev/sda1" } }),
            ),
        };
        self.insert(Resource { seeded: true, ..Resource::new(kind, &id, properties) });
    }

    pub fn default_subnet(&mut self) -> String {
        let cidr = |prefix| Ipv4Net::new_assert([172, 31, 0, 0].into(), prefix);
        let zone = format!("{}a", self.region);
        self.seed(Seed::Vpc { id: DEFAULT_VPC.into(), cidr: cidr(16) });
        self.seed(Seed::Subnet {
            id: DEFAULT_SUBNET.into(),
            vpc: DEFAULT_VPC.into(),
            zone,
            cidr: cidr(20),
            private: false,
        });
        DEFAULT_SUBNET.into()
    }

    /// Like `get`, for an id that came from outside: under `--adopt`, an unknown one is seeded.
    pub fn require(&mut self, kind: Kind, id: &str) -> Result<&Resource> {
        let digits = |prefix| id.strip_prefix(prefix).and_then(|rest: &str| rest.strip_prefix('-'));
        let well_formed =
            kind.prefix().map_or(!id.is_empty(), |prefix| digits(prefix).is_some_and(|rest| !rest.is_empty()));
        if self.adopt && well_formed && self.find(kind, id).is_none() {
            self.adopt(kind, id.into());
        }
        self.get(kind, id)
    }

    /// An id says nothing of ranges, zones or owners, so these are guesses that let a cluster come up.
    fn adopt(&mut self, kind: Kind, id: String) {
        let vpc = self.all(Kind::Vpc).find(|vpc| vpc.seeded && vpc.id != DEFAULT_VPC).map(|vpc| vpc.id.clone());
        let vpc = vpc.unwrap_or(DEFAULT_VPC.into());
        let properties = match kind {
            Kind::Vpc => json!({ "CidrBlock": "10.0.0.0/16", "EnableDnsHostnames": true, "Adopted": true }),
            Kind::Subnet => {
                if self.find(Kind::Vpc, &vpc).is_none() {
                    self.adopt(Kind::Vpc, vpc.clone());
                }
                let third = 255u8.saturating_sub(self.all(Kind::Subnet).count() as u8);
                let (zone, cidr) = (format!("{}a", self.region), format!("10.0.{third}.0/24"));
                json!({ "VpcId": vpc, "AvailabilityZone": zone, "CidrBlock": cidr, "Private": true, "Adopted": true })
            }
            Kind::RouteTable => return self.seed(Seed::RouteTable { id, vpc, private: true }),
            Kind::Image => return self.seed(Seed::Image { id, baked: false }),
            Kind::Gateway => json!({ "Adopted": true }),
            Kind::Nat | Kind::SecurityGroup | Kind::HostedZone | Kind::KeyPair | Kind::Bucket | Kind::Key => json!({}),
            _ => return,
        };
        self.insert(Resource { seeded: true, ..Resource::new(kind, &id, properties) });
    }
}
