//! The watcher's listings that are under way. A source that hangs gets no second call, but one
//! whose answer will be older than a reason to refill is listed again afterwards.

use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Listings {
    /// Counts the reasons to refill. Making up for one is not another, or two slow sources would
    /// keep each other going.
    reasons: u64,
    under_way: HashMap<String, UnderWay>,
}

struct UnderWay {
    reasons_before: u64,
    is_owed_another: bool,
}

impl Listings {
    pub fn note_reason_to_refill(&mut self) {
        self.reasons += 1;
    }

    /// False while the source's last listing is still under way.
    pub fn begin(&mut self, source: &str) -> bool {
        if let Some(listing) = self.under_way.get_mut(source) {
            listing.is_owed_another = listing.reasons_before < self.reasons;
            return false;
        }
        let listing = UnderWay {
            reasons_before: self.reasons,
            is_owed_another: false,
        };
        self.under_way.insert(source.to_owned(), listing);
        true
    }

    /// Whether a refill has passed the source over meanwhile.
    pub fn end(&mut self, source: &str) -> bool {
        let listing = self.under_way.remove(source);
        listing.is_some_and(|listing| listing.is_owed_another)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_slow_sources_are_each_made_up_for_once() {
        let mut listings = Listings::default();
        let round = |listings: &mut Listings| ["a", "b"].map(|source| listings.begin(source));
        assert_eq!(round(&mut listings), [true, true]);
        listings.note_reason_to_refill();
        assert_eq!(round(&mut listings), [false, false]);

        assert!(listings.end("a"));
        assert_eq!(round(&mut listings), [true, false]);
        assert!(listings.end("b"));
        assert_eq!(round(&mut listings), [false, true]);

        assert!(!listings.end("a") && !listings.end("b"));
    }
}
