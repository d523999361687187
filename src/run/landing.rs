//! What a record keeps of its work's way to the default branches, and the changes to that.

use std::collections::BTreeMap;
use std::ops::Not;

use crew_protocol::{Event, LandedCommit, Outcome};
use crew_types::{RestackStep, Worktree};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Effect, Refusal, RunId, RunRecord};

const PUSHES_KEPT: usize = 20;
/// How often `landing.automatic` tries a delivery whose obstacle may pass by itself.
const AUTOMATIC_TRIES: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Landing {
    /// By repo. A follow-up inherits these, so that only its new commits land.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub landed: BTreeMap<String, Landed>,
    /// Saved before each push, so that after a crash the branch can be searched for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pushes: Vec<Landed>,
    /// When all of this run's work was found on its default branches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_at: Option<Timestamp>,
    /// A command or a setting has asked for the landing. Only then does the source hear of it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_asked_for: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<Setback>,
}

/// `commit`, of the default branch, has the work up to the task's commit `delivered`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landed {
    pub repo: String,
    pub branch: String,
    pub delivered: String,
    pub commit: String,
}

/// Why the latest attempt did not land the task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Setback {
    pub message: String,
    pub hint: String,
    pub is_automatic: bool,
    /// Trying again may be enough.
    pub may_pass: bool,
    /// The forge refused, and may not once the reviews or the checks have changed.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_the_forges: bool,
    /// How many attempts came before this one.
    pub earlier: u32,
}

#[derive(Clone, Debug)]
pub enum LandingChange {
    /// With what is about to be pushed.
    Began(Vec<Landed>),
    /// For work that a landing has found merged already.
    AskedFor,
    /// With whether the task's other repos have their parts too.
    Landed {
        landed: Landed,
        is_last: bool,
    },
    KeptOut(Setback),
}

impl Landing {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The commit of the default branch that is known to have `delivered`.
    pub fn commit_with(&self, repo: &str, delivered: &str) -> Option<&String> {
        let landed = self.landed.get(repo)?;
        (landed.delivered == delivered).then_some(&landed.commit)
    }

    pub(crate) fn for_next_run(&self) -> Self {
        Self {
            landed: self.landed.clone(),
            pushes: self.pushes.clone(),
            ..Self::default()
        }
    }

    /// Whether `landing.automatic` may try it now.
    pub fn is_due(&self, is_timed_poll: bool) -> bool {
        let is_retried = |it: &Setback| is_timed_poll && !it.is_final();
        self.setback.as_ref().is_none_or(is_retried)
    }
}

impl Setback {
    /// Whether only a person will try again.
    pub fn is_final(&self) -> bool {
        !self.may_pass || self.earlier + 1 >= AUTOMATIC_TRIES
    }
}

impl RunRecord {
    pub fn is_delivered(&self) -> bool {
        self.outcome() == Some(Outcome::Delivered) && self.removal().is_none()
    }

    /// Whether it has delivered commits in this worktree, as far as the record alone can tell.
    pub fn has_delivered_in(&self, worktree: &Worktree) -> bool {
        let commit = (self.completion.as_ref()).and_then(|it| it.commits.get(&worktree.repo));
        self.is_delivered() && commit != Some(&worktree.base_commit)
    }

    /// Whether the default branch is known to have what the run completed with in this repo.
    pub fn has_landed_in(&self, repo: &str) -> bool {
        let commit = self.completion.as_ref().and_then(|it| it.commits.get(repo));
        commit.is_some_and(|commit| self.landing.commit_with(repo, commit).is_some())
    }

    pub fn is_merged(&self) -> bool {
        self.landing.merged_at.is_some()
    }

    /// Whether its source is yet to be told that it has landed.
    pub fn awaits_landing(&self) -> bool {
        let has_work = self.worktrees.iter().any(|it| self.has_delivered_in(it));
        has_work && self.is_wanted() && !self.has_announced_landing()
    }

    fn has_announced_landing(&self) -> bool {
        self.is_merged() && self.landing.is_asked_for
    }

    /// `run_id` is the run whose delivery the change is about.
    pub(crate) fn change_landing(
        &mut self,
        run_id: RunId,
        change: LandingChange,
        now: Timestamp,
    ) -> Result<Vec<Effect>, Refusal> {
        let was_announced = self.has_announced_landing();
        let is_current = self.run_id == run_id && self.outcome() == Some(Outcome::Delivered);
        match change {
            LandingChange::Began(pushes) => {
                self.require(is_current && self.removal().is_none())?;
                self.note("landing_began", None, now);
                let landing = &mut self.landing;
                landing.pushes.splice(..0, pushes);
                landing.pushes.truncate(PUSHES_KEPT);
                landing.is_asked_for = true;
            }
            LandingChange::AskedFor => {
                self.require(is_current)?;
                self.landing.is_asked_for = true;
            }
            // It is on the branch, even if a follow-up has begun since.
            LandingChange::Landed { landed, is_last } => {
                if self.landing.landed.get(&landed.repo) != Some(&landed) {
                    let event = match self.landing.pushes.contains(&landed) {
                        true => "landed",
                        false => "merged",
                    };
                    let Landed {
                        repo,
                        branch,
                        commit,
                        ..
                    } = &landed;
                    self.note(
                        event,
                        Some(format!("{branch} of {repo} at {commit:.8}")),
                        now,
                    );
                    self.landing.landed.insert(repo.clone(), landed);
                }
                if is_current && is_last {
                    self.landing.merged_at.get_or_insert(now);
                    self.landing.setback = None;
                }
            }
            LandingChange::KeptOut(setback) => {
                self.require(is_current)?;
                let last = self.landing.setback.take();
                if last.as_ref().is_none_or(|it| it.message != setback.message) {
                    self.note("not_landed", Some(setback.message.clone()), now);
                }
                let earlier = last.map_or(0, |it| it.earlier + 1);
                self.landing.setback = Some(Setback { earlier, ..setback });
            }
        }
        if was_announced || !self.has_announced_landing() {
            return Ok(Vec::new());
        }
        let commits = self
            .landing
            .landed
            .values()
            .cloned()
            .map(|it| LandedCommit {
                repo: it.repo,
                branch: it.branch,
                commit: it.commit,
            });
        let (run_id, commits) = (run_id.0, commits.collect());
        self.tell(Event::Landed { run_id, commits });
        Ok(vec![Effect::DeliverWritebacks])
    }

    /// `head` is where the branch is now, if crew itself has moved it there.
    pub(crate) fn change_stack(
        &mut self,
        worktree: Worktree,
        head: Option<String>,
        now: Timestamp,
    ) {
        let repo = worktree.repo.clone();
        let Some(known) = self.worktrees.iter_mut().find(|it| it.repo == repo) else {
            return;
        };
        let before = std::mem::replace(known, worktree.clone());
        if let (Some(completion), Some(head)) = (&mut self.completion, head) {
            completion.commits.insert(repo.clone(), head);
        }
        if before.base_commit != worktree.base_commit {
            self.note(
                "restacked",
                Some(format!("{repo} on {:.8}", worktree.base_commit)),
                now,
            );
            self.landing.setback = None;
        }
        let event = match worktree
            .restack()
            .filter(|it| before.restack() != Some(it))
            .map(|it| &it.step)
        {
            Some(RestackStep::AgentTold) => "restack_asked",
            Some(RestackStep::Conflicts { .. } | RestackStep::BlockersConflict { .. }) => {
                "restack_conflicted"
            }
            Some(RestackStep::Waiting | RestackStep::Moving { .. }) | None => return,
        };
        self.note(event, Some(repo), now);
    }
}
