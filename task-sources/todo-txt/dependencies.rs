//! What a line waits for: the lines that its `dep:` names, and its subtasks, which name it in `p:`.

use std::collections::HashSet;
use std::ptr;

use crew_bundle::Wait;
use itertools::Itertools;

use super::list::{Entry, List};
use super::{STARTED, status};

pub struct Dependencies {
    /// The ids of the finished lines that its `dep:` names.
    pub closed: Vec<String>,
    pub wait: Option<Wait>,
}

impl Dependencies {
    pub fn of(entry: &Entry, list: &List, archive: &List) -> Self {
        let named =
            (entry.line.items("dep")).filter_map(|id| list.find(id).or_else(|| archive.find(id)));
        let closed = named.filter(|other| other.line.is_done());
        Self {
            closed: closed.map(|other| other.id.clone()).unique().collect(),
            wait: wait(entry, list, archive).unwrap_or_else(|mistake| Some(Wait::Mistake(mistake))),
        }
    }
}

/// Why the line must wait, if it must. An error is a mistake in the line.
fn wait(entry: &Entry, list: &List, archive: &List) -> Result<Option<Wait>, String> {
    let mut open = Vec::new();
    for id in entry.line.items("dep") {
        match list.find(id).or_else(|| archive.find(id)) {
            Some(other) if ptr::eq(other, entry) => {
                return Err(format!("dep:{id} is this line itself; remove it"));
            }
            Some(other) if other.line.is_done() => {}
            Some(_) => open.push(id),
            None => {
                return Err(format!(
                    "dep:{id} names no line; correct it, or put id:{id} on the line it means"
                ));
            }
        }
    }
    let subtasks = list.open_subtasks(&entry.id);
    if subtasks.contains(&entry.number) {
        return Err(format!("p:{} is this line itself; remove it", entry.id));
    }
    if let Some(other) = circle(entry, list) {
        return Err(format!(
            "it waits for line {}, which leads back to it in a circle; remove one dep: or p: from that circle",
            other.number
        ));
    }
    let numbers: Vec<_> = subtasks.iter().map(usize::to_string).collect();
    let mut awaited = Vec::from_iter((!open.is_empty()).then(|| open.join(", ")));
    match &numbers[..] {
        [] => {}
        [number] => awaited.push(format!("its subtask on line {number}")),
        _ => awaited.push(format!("its subtasks on lines {}", numbers.join(", "))),
    }
    if awaited.is_empty() {
        return Ok(None);
    }
    let reason = format!("it waits for an x on {}", awaited.join(" and "));
    // An id that two lines share, or that only the archive has, is no task that crew can deliver.
    let listed_id = |id: &&str| Some(list.open(id).exactly_one().ok()?.id.clone());
    let ids: Option<Vec<_>> = open.iter().map(listed_id).collect();
    Ok(Some(match ids.filter(|_| subtasks.is_empty()) {
        Some(ids) => Wait::Blockers {
            ids: ids.into_iter().unique().collect(),
            reason,
        },
        None => Wait::Other(reason),
    }))
}

/// The line through which this one waits for itself, if it does.
fn circle<'a>(entry: &'a Entry, list: &'a List) -> Option<&'a Entry> {
    let mut seen = HashSet::new();
    awaited_lines(entry, list).find(|&first| {
        let mut pending = vec![first];
        while let Some(other) = pending.pop() {
            if seen.insert(other.number) {
                pending.extend(awaited_lines(other, list));
            }
        }
        seen.contains(&entry.number)
    })
}

/// A line that has started waits for nothing any more, so it closes no circle and is left out.
fn awaited_lines<'a>(entry: &'a Entry, list: &'a List) -> impl Iterator<Item = &'a Entry> {
    let dependencies = entry
        .line
        .items("dep")
        .filter_map(|id| list.open(id).next());
    let subtasks = list.open_subtasks(&entry.id).iter();
    dependencies
        .chain(subtasks.filter_map(|&number| list.at(number)))
        .filter(|other| !STARTED.contains(&status(&other.line).as_str()))
}
