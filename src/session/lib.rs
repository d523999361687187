//! Agent profiles, launch and presenters.
