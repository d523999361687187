//! Which agent profile a task goes to, and whether that profile takes work now.

use jiff::Timestamp;

use crate::{Memory, Skip, Subject};

#[derive(Clone, Debug, Default)]
pub struct ProfileFacts {
    pub name: String,
    pub is_workflow: bool,
    /// The share of its provider's limit that is used, when the agent CLI has said.
    pub usage_percentage: Option<f64>,
    pub usage_resets_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub profiles: Vec<ProfileFacts>,
    pub default: Option<String>,
    pub session_limit_percentage: f64,
}

impl ProfileFacts {
    pub(crate) fn subject(&self) -> Subject {
        Subject::Profile(self.name.clone())
    }
}

impl Routing {
    pub(crate) fn route(
        &self,
        designation: Option<&str>,
        memory: &Memory,
    ) -> Result<&ProfileFacts, Skip> {
        let name = designation.or(self.default.as_deref()).ok_or_else(|| {
            Skip::ineligible(match self.profiles.is_empty() {
                true => "no agent profile: install an agent CLI, or add one to agents.profiles",
                false => {
                    "no agent routing: name an agent on the task or source, or set agents.default"
                }
            })
        })?;
        let mut profiles = self.profiles.iter();
        let exact = profiles.clone().find(|profile| profile.name == name);
        let found = exact.or_else(|| profiles.find(|it| it.name.eq_ignore_ascii_case(name)));
        let any = || {
            name.eq_ignore_ascii_case("any")
                .then(|| self.roomiest(memory))?
        };
        found.or_else(any).ok_or_else(|| {
            let names: Vec<_> = self.profiles.iter().map(|it| it.name.as_str()).collect();
            Skip::ineligible(format!(
                "unknown agent profile {name}; the profiles are: {}",
                names.join(", ")
            ))
        })
    }

    /// Unknown usage counts as none, so that it never blocks. The default profile wins a tie.
    fn roomiest(&self, memory: &Memory) -> Option<&ProfileFacts> {
        let is_default = |profile: &ProfileFacts| self.default.as_ref() == Some(&profile.name);
        let is_held = |it: &ProfileFacts| memory.holds.get(&it.subject()).is_some();
        let rank = |profile: &ProfileFacts| {
            (
                is_held(profile) || self.over_limit(profile).is_some(),
                (profile.usage_percentage.unwrap_or(0.0) * 100.0) as u64,
                !is_default(profile),
            )
        };
        // Nobody who wrote `any` asked for approval gates, unless they are the default.
        let ordinary = |profile: &&ProfileFacts| !profile.is_workflow || is_default(profile);
        self.profiles
            .iter()
            .filter(ordinary)
            .min_by_key(|it| rank(it))
    }

    /// Why the profile takes no new tasks until its usage window resets.
    pub fn over_limit(&self, profile: &ProfileFacts) -> Option<Skip> {
        let (name, limit) = (&profile.name, self.session_limit_percentage);
        let used = (profile.usage_percentage).filter(|used| *used > limit || *used >= 100.0)?;
        let until = profile.usage_resets_at.map(|at| format!(" until {at:.0}"));
        Some(Skip::ineligible(format!(
            "profile {name} is over its session limit{}: usage is {used:.0}%, and sessionLimitPercentage is {limit}",
            until.unwrap_or_default()
        )))
    }
}
