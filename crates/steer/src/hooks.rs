//! Steering by closures.

use std::fmt;

use crate::{Outcome, Point, Request, Site, Steer};

type OnRequest = dyn Fn(&Site<'_>, &mut Request) + Send + Sync;
type OnOutcome = dyn Fn(&Site<'_>, &Request, &mut Outcome) + Send + Sync;

/// Closures to call around decisions, in the order in which they were added.
///
/// ```
/// use argtape_steer::{Hooks, Point, Request, Site, Steer};
///
/// let misaligned = Hooks::new().on_request(Point::Alloc, |_site, request| request.offset = 4);
///
/// let mut request = Request::new(1024, 64);
/// misaligned.request(&Site::buffer(Some("kv")), &mut request);
/// assert_eq!(request.offset, 4);
/// ```
#[derive(Default)]
pub struct Hooks {
    requests: Vec<(Point, Box<OnRequest>)>,
    outcomes: Vec<(Point, Box<OnOutcome>)>,
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hooks({} on requests, {} on outcomes)", self.requests.len(), self.outcomes.len())
    }
}

impl Hooks {
    /// No hook.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `hook` change each request at `point` before it is served.
    #[must_use]
    pub fn on_request(
        mut self,
        point: Point,
        hook: impl Fn(&Site<'_>, &mut Request) + Send + Sync + 'static,
    ) -> Self {
        self.requests.push((point, Box::new(hook)));
        self
    }

    /// Lets `hook` change each result at `point`.
    #[must_use]
    pub fn on_outcome(
        mut self,
        point: Point,
        hook: impl Fn(&Site<'_>, &Request, &mut Outcome) + Send + Sync + 'static,
    ) -> Self {
        self.outcomes.push((point, Box::new(hook)));
        self
    }
}

impl Steer for Hooks {
    fn request(&self, site: &Site<'_>, request: &mut Request) {
        for (_, hook) in self.requests.iter().filter(|(point, _)| *point == site.point) {
            hook(site, request);
        }
    }

    fn outcome(&self, site: &Site<'_>, request: &Request, outcome: &mut Outcome) {
        for (_, hook) in self.outcomes.iter().filter(|(point, _)| *point == site.point) {
            hook(site, request, outcome);
        }
    }
}
