//! A value that changes in steps, and its integral over time.

/// The level is in thousandths. One that lasts no time does not count as a peak.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub level: i128,
    peak: i128,
    area: f64,
    since: f64,
}

impl Gauge {
    pub fn add(&mut self, amount: i128, now: f64) {
        if now > self.since {
            (self.area, self.since, self.peak) = (self.area(now), now, self.peak());
        }
        self.level += amount;
    }

    pub fn area(&self, now: f64) -> f64 {
        self.area + self.level as f64 * (now - self.since)
    }

    /// The mean since time 0, or the level if no time has passed.
    pub fn mean(&self, now: f64) -> f64 {
        if now > 0.0 { self.area(now) / now } else { self.level as f64 }
    }

    pub fn peak(&self) -> i128 {
        self.peak.max(self.level)
    }
}
