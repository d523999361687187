//! The landings that this dashboard has asked for. An answer can take minutes and arrive while the
//! person is busy elsewhere, so it is kept until it has been read.

use std::collections::BTreeMap;

use crew_control::{Answer, Request};
use crew_run::TaskId;
use crew_status::{Line, Page, Tone, words};
use jiff::Timestamp;

use crate::model::tone_of;

const NEWS_LINES: usize = 4;

#[derive(Default)]
pub(crate) struct Landings {
    under_way: BTreeMap<TaskId, Timestamp>,
    /// Newest first.
    ended: Vec<Ended>,
}

struct Ended {
    task: TaskId,
    at: Timestamp,
    answer: Answer,
    is_read: bool,
}

/// The task that the request lands. The dashboard lands one with each request.
pub(crate) fn task_of(request: &Request) -> Option<TaskId> {
    match request {
        Request::Land { tasks, .. } => tasks.first().cloned().map(TaskId),
        _ => None,
    }
}

impl Landings {
    pub(crate) fn begin(&mut self, task: TaskId, now: Timestamp) {
        // The new attempt's answer supersedes the earlier ones.
        for ended in self.ended.iter_mut().filter(|it| it.task == task) {
            ended.is_read = true;
        }
        self.under_way.insert(task, now);
    }

    pub(crate) fn end(&mut self, task: &TaskId, answer: Answer, at: Timestamp) {
        self.under_way.remove(task);
        let (task, is_read) = (task.clone(), false);
        self.ended.insert(
            0,
            Ended {
                task,
                at,
                answer,
                is_read,
            },
        );
    }

    /// When the task's landing began, while it is under way.
    pub(crate) fn since(&self, task: &TaskId) -> Option<Timestamp> {
        self.under_way.get(task).copied()
    }

    pub(crate) fn has_unread(&self) -> bool {
        self.ended.iter().any(|it| !it.is_read)
    }

    pub(crate) fn mark_read(&mut self) {
        for ended in &mut self.ended {
            ended.is_read = true;
        }
    }

    /// For the footer: how each unread answer begins, and what is under way.
    pub(crate) fn news(&self, now: Timestamp, width: usize) -> Vec<Line> {
        let mut unread = Vec::from_iter(self.ended.iter().filter(|it| !it.is_read));
        // Failures come first, because there is room for only a few lines.
        unread.sort_by_key(|it| it.answer.is_success());
        let lines = unread.iter().flat_map(|it| &it.answer.lines);
        let beginnings =
            lines.map(|line| tone_of(line).of(line.text.lines().next().unwrap_or_default()));
        let mut news = Vec::from_iter(beginnings.take(NEWS_LINES));
        if !unread.is_empty() {
            news.push(Tone::Dim.of("o read in full  esc dismiss"));
        }
        if !self.under_way.is_empty() {
            let each = (self.under_way.iter())
                .map(|(task, since)| format!("{task} for {}", words::age(*since, now)));
            news.push(Tone::Warning.of(format!("Landing {}…", Vec::from_iter(each).join(", "))));
        }
        news.into_iter().map(|it| vec![it.cut(width)]).collect()
    }

    pub(crate) fn page(&self, now: Timestamp) -> Page {
        let mut page = Page::default();
        for Ended {
            task, at, answer, ..
        } in &self.ended
        {
            page.heading(task.as_str(), Some(format!("{} ago", words::age(*at, now))));
            for line in &answer.lines {
                page.block(2, tone_of(line), &line.text);
            }
        }
        if self.ended.is_empty() {
            let why = "No landing has ended since the dashboard opened; M lands a delivery";
            page.line(0, [Tone::Dim.of(why)]);
        }
        page
    }
}
