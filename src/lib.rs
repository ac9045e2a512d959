//! vidlane.
