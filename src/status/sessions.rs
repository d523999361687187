//! Each run's session, and the sessions that belong to no run, as status shows them.

use crew_context::{SessionLiveness, Sessions};
use crew_durable::FileLock;
use crew_run::{RunRecord, State};

use crate::Inspector;
use crate::report::{Flag, Session, SessionState};

impl Inspector {
    pub(crate) fn session(&self, sessions: &Sessions, record: &RunRecord) -> Session {
        let (context, name) = (&self.context, &record.session_name);
        let files = context.session_files(&record.slug);
        let address = sessions.address_of(record);
        let presenter = address.map(|it| crew_session::connect(&it, &context.environment));
        let mut liveness = sessions.liveness(context, record);
        if let (Some(SessionLiveness { ending: true, .. }), Some(presenter)) =
            (liveness, &presenter)
        {
            // The session may have opened since the presenter was asked.
            liveness = (presenter.probe().ok()).map(|all| SessionLiveness::of(name, &files, &all));
        }
        let (mark, end) = (record.session(), record.session_end());
        // A resume is recorded before its session opens.
        let is_opening = || {
            mark.is_some_and(|mark| files.is_launching(mark))
                && FileLock::is_held(&context.paths.tree_lock())
        };
        let expected = record.state() == State::Running && !record.is_decided();
        let state = match liveness {
            _ if record.workflow().is_some() => SessionState::Closed,
            _ if end.is_some() => SessionState::Gone,
            Some(seen) if seen.live && !seen.ending => SessionState::Live,
            None if files.has_host() => SessionState::Live,
            None => SessionState::Unknown,
            _ if expected && !is_opening() => SessionState::Gone,
            _ => SessionState::Closed,
        };
        Session {
            name: name.clone(),
            state,
            agent_ending: (liveness.is_some_and(|it| it.ending) && end.is_none()).then_some(true),
            // A host of an earlier release does not say what it did.
            sandboxed: mark.map(|mark| files.was_confined(&mark.token).unwrap_or(mark.sandboxed)),
            attach: (presenter.filter(|_| state == SessionState::Live))
                .map(|it| it.access_hint(name)),
            waiting_since: None,
            moved_at: None,
            first_port: mark.and_then(|mark| mark.first_port),
            exit_status: end.and_then(|end| end.exit_status),
            last_screen: end.and_then(|end| end.last_screen.clone()),
        }
    }

    /// What its session shows now, or else what it showed at its end.
    pub fn screen(&self, record: &RunRecord) -> Result<String, String> {
        let address = self
            .context
            .presenter_of(record)
            .map_err(|it| it.to_string())?;
        let presenter = crew_session::connect(&address, &self.context.environment);
        let last = record.session_end().and_then(|end| end.last_screen.clone());
        (presenter.read_screen(&record.session_name)).or_else(|error| last.ok_or(error.to_string()))
    }

    /// Presenters that did not answer, and live sessions that no record claims.
    pub(crate) fn session_flags(&self, sessions: &Sessions, records: &[RunRecord]) -> Vec<Flag> {
        let mut flags = Vec::new();
        for (address, probed) in &sessions.probed {
            if let Err(error) = probed {
                let message = format!(
                    "{address} did not answer, so the state of its sessions is unknown: {error}"
                );
                flags.push(Flag::new("presenter-unavailable", message).about(address));
            }
        }
        for (slug, address) in sessions.strays(&self.context, records) {
            let name = slug.session_name();
            let hint = crew_session::connect(address, &self.context.environment).access_hint(&name);
            let message =
                format!("the stray session {name} has no run record; crew leaves it alone");
            flags.push(
                Flag::new("stray-session", message)
                    .about(name)
                    .of(&slug)
                    .hint(hint),
            );
        }
        flags
    }
}
