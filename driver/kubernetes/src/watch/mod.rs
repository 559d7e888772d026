//! Watches, and caches that keep only what their readers need of each object.
//!
//! kube's own store keeps whole objects, which a large cluster has too many of. A [`WatchCache`]
//! keeps a projection of each, and wakes its readers only when a projection changes.
//!
//! Nothing here spawns a task. Each function returns the future that keeps the cache current, and
//! the caller supervises it. To watch one of the slim types, wrap it in [`Watched`].

mod cache;
mod watched;

pub use cache::{
    Outage, WatchCache, cache_by_name, cache_by_uid, cache_by_uid_with_outage, events, name_key,
};
pub use watched::{Watchable, Watched, pods};
