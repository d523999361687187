//! What crew has read from a task's transcripts so far: each response's cost, and how things stand.
//!
//! Transcripts grow to many megabytes, so a saved ledger reads only what is new. Anyone may bring it
//! up to date, and one that is lost is made again from the transcripts that are left.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crew_protocol::{Dollars, Usage};
use crew_types::ProviderError;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FIRST_LINE_LIMIT, Speech, Transcript, visit_transcripts};
use crate::agents::claude::running_cost;

const TEXT_KEPT: usize = 1_000;
const CHARGES_KEPT: usize = 100_000;
/// What one update reads at most, so that no agent can hold up its reader. The next one goes on.
const BYTES_AT_ONCE: u64 = 64 << 20;
const TRANSCRIPTS_KEPT: usize = 5_000;
const ID_LIMIT: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// How far each transcript has been read.
    offsets: BTreeMap<PathBuf, u64>,
    /// By the id of the response.
    charges: BTreeMap<String, (Timestamp, Usage)>,
    /// The latest figure for each conversation whose CLI gives its price as a running total.
    running_costs: BTreeMap<String, Dollars>,
    /// When anything was last said or done, by a subagent too.
    pub moved_at: Option<Timestamp>,
    pub last_words: Option<String>,
    /// Set while it is the last thing that was said.
    pub error: Option<ProviderError>,
}

impl Ledger {
    pub fn load(file: &Path) -> Self {
        (crew_durable::read_json(file).ok().flatten()).unwrap_or_default()
    }

    /// The ledger in `file`, with whatever is new in the agent home.
    pub fn update(file: &Path, agent_home: &Path) -> Self {
        let mut ledger = Self::load(file);
        let (mut has_changed, mut allowance) = (false, BYTES_AT_ONCE);
        visit_transcripts(agent_home, &mut |it| {
            has_changed |= ledger.read(it, &mut allowance)
        });
        if let Some((conversation, at, cost)) = running_cost(agent_home) {
            has_changed |= ledger.note_running_cost(conversation, at, cost);
        }
        if has_changed {
            // Without it, the next reader is only slower.
            let _ = crew_durable::write_json(file, &ledger);
        }
        ledger
    }

    /// `None` if nothing was reported since then.
    pub fn usage_since(&self, since: Timestamp) -> Option<Usage> {
        let charges = self.charges.values().filter(|(at, _)| *at >= since);
        charges.map(|(_, usage)| *usage).reduce(|sum, it| sum + it)
    }

    /// Whether there was anything new.
    fn read(&mut self, transcript: &Transcript, allowance: &mut u64) -> bool {
        let known = self.offsets.get(transcript.path).copied().unwrap_or(0);
        let length = transcript.file.metadata().map_or(known, |it| it.len());
        let is_one_too_many = known == 0 && self.offsets.len() >= TRANSCRIPTS_KEPT;
        if length == known || *allowance == 0 || is_one_too_many {
            return false;
        }
        let is_subagent = transcript.is_subagent();
        // A file that has shrunk was written anew, and the ids keep anything from counting twice.
        let start = if length < known { 0 } else { known };
        let (bytes, now) = (*allowance, Timestamp::now());
        *allowance = bytes.saturating_sub(length - start + length.min(FIRST_LINE_LIMIT));
        let end = transcript.read_from(start, bytes, |at, line| {
            let at = at.min(now);
            if let Some((id, usage)) = (transcript.format.charge)(line) {
                self.charge(id, at, usage);
            }
            for speech in (transcript.format.speech)(line) {
                self.hear(at, speech, is_subagent);
            }
        });
        self.offsets.insert(transcript.path.to_owned(), end);
        end != known
    }

    /// A response that is reported again counts once, at its largest.
    fn charge(&mut self, id: String, at: Timestamp, usage: Usage) {
        let is_kept = self.charges.len() < CHARGES_KEPT && id.len() <= ID_LIMIT;
        if is_kept && usage != Usage::default() {
            let (_, known) = self.charges.entry(id).or_insert((at, usage));
            *known = std::cmp::max_by_key(*known, usage, Usage::tokens);
            self.moved_at = self.moved_at.max(Some(at));
        }
    }

    fn hear(&mut self, at: Timestamp, speech: Speech, is_subagent: bool) {
        self.moved_at = self.moved_at.max(Some(at));
        let start = |text: String| text.trim().chars().take(TEXT_KEPT).collect();
        match speech {
            _ if is_subagent => {}
            Speech::Error(text, kind) => {
                let text = start(text);
                self.error = Some(ProviderError { at, text, kind });
            }
            Speech::Agent(text) => (self.last_words, self.error) = (Some(start(text)), None),
            _ => self.error = None,
        }
    }

    /// Whether it was news. A total that has fallen was counted anew by a CLI that was killed.
    fn note_running_cost(&mut self, conversation: String, at: Timestamp, cost: Dollars) -> bool {
        let id = format!("{conversation} {at} {}", cost.0);
        let known = self.running_costs.insert(conversation, cost);
        let more = cost.0.saturating_sub(known.unwrap_or_default().0);
        if more > 0 {
            let dollars = Some(Dollars(more));
            self.charge(
                id,
                at,
                Usage {
                    dollars,
                    ..Usage::default()
                },
            );
        }
        known != Some(cost)
    }
}
