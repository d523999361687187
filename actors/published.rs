//! What any actor may read without asking: the latest value that its owner has published.

use std::sync::Arc;

use crew_context::{Board, Context};
use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Settings {
    pub context: Arc<Context>,
    /// Why the saved config is not the one in force.
    pub error: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Published {
    /// From the settings actor.
    pub settings: watch::Receiver<Settings>,
    /// Each run's actor posts its own record.
    pub board: watch::Receiver<Arc<Board>>,
}

impl Published {
    pub fn context(&self) -> Arc<Context> {
        self.settings.borrow().context.clone()
    }

    /// Waits for either value to change. False once the tree has ended.
    pub async fn changed(&mut self) -> bool {
        tokio::select! {
            changed = self.settings.changed() => changed.is_ok(),
            changed = self.board.changed() => changed.is_ok(),
        }
    }

    pub fn board(&self) -> Arc<Board> {
        self.board.borrow().clone()
    }
}
