//! What a waiting workflow needs from a person, and the commands that give it.

use std::path::PathBuf;

use crate::run::Run;
use crate::vocabulary::Gate;

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// Why the workflow waits, without a full stop.
    pub sentence: String,
    pub questions: Vec<String>,
    /// The gate to approve or reject. Without one, the workflow waits for an answer.
    pub gate: Option<Gate>,
    pub is_waivable: bool,
    /// What to read before deciding.
    pub document: Option<PathBuf>,
}

impl Need {
    /// `None` when the run does not wait for a person, as when their approval is half carried out.
    pub fn of(run: &Run) -> Option<Self> {
        Some(Self {
            sentence: run.waits_because().filter(|_| run.promotion.is_none())?,
            questions: run.pending_questions.clone(),
            gate: run.pending_gate(),
            is_waivable: run.is_waivable(),
            document: run.artifacts.get(&run.phase.artifact()).cloned(),
        })
    }

    /// All of it in a few lines, with the commands that go on. `target` follows the subcommand.
    pub fn explain(&self, target: &str) -> String {
        let command = |name: &str, text: &str| {
            let words = ["crew workflow", name, target, text];
            format!(
                "`{}`",
                words
                    .into_iter()
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        };
        let choices = match self.gate {
            // Named, so that typing it twice cannot pass the next gate unread.
            Some(gate) => format!(
                "{} or {}",
                command("approve", &format!("--gate {gate}")),
                command("reject", &format!("FEEDBACK --gate {gate}"))
            ),
            None if self.is_waivable => format!(
                "{} or {}",
                command("answer", "TEXT"),
                command("waive", "REASON")
            ),
            None => command("answer", "TEXT"),
        };
        let questions = crate::document::bullets(&self.questions);
        let read = self
            .document
            .as_ref()
            .map(|path| format!("Read {}\n", path.display()));
        format!(
            "{}\n{questions}{}Go on with {choices}",
            self.sentence,
            read.unwrap_or_default()
        )
    }
}
