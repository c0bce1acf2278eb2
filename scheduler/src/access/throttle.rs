//! How often logins may fail. Each failure leaves a debt of time, which passes by itself.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

/// The longest name that a user can have, and one byte more.
const KEPT_NAME_BYTES: usize = 129;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Culprit {
    /// Narrow, so that a guesser elsewhere does not lock the user out.
    UserAt(Vec<u8>, Option<IpAddr>),
    /// Against one guess for each of many users.
    Address(Option<IpAddr>),
    /// Against guesses from many addresses. One address alone can never exhaust it.
    User(Vec<u8>),
}

impl Culprit {
    fn all(user: &[u8], address: Option<IpAddr>) -> [Self; 3] {
        let user = user[..user.len().min(KEPT_NAME_BYTES)].to_vec();
        // One machine may have a whole /64.
        let address = address.map(|address| match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        });
        [
            Self::UserAt(user.clone(), address),
            Self::Address(address),
            Self::User(user),
        ]
    }

    /// How many failures may come at once, and what each costs.
    fn allowance(&self) -> (u32, Duration) {
        match self {
            Self::UserAt(..) => (5, Duration::from_secs(30)),
            Self::Address(_) | Self::User(_) => (50, Duration::from_secs(1)),
        }
    }
}

/// When each debt will have passed.
#[derive(Default)]
pub struct Throttle(HashMap<Culprit, Instant>);

impl Throttle {
    /// How long it is until `user` may try from `address`.
    pub fn wait(&self, user: &[u8], address: Option<IpAddr>, now: Instant) -> Duration {
        let waits = Culprit::all(user, address)
            .into_iter()
            .filter_map(|culprit| {
                let (burst, cost) = culprit.allowance();
                let debt = self.0.get(&culprit)?.saturating_duration_since(now);
                debt.checked_sub(cost * (burst - 1))
            });
        waits.max().unwrap_or_default()
    }

    pub fn fail(&mut self, user: &[u8], address: Option<IpAddr>, now: Instant) {
        for culprit in Culprit::all(user, address) {
            let (_, cost) = culprit.allowance();
            let cleared = self.0.entry(culprit).or_insert(now);
            *cleared = now.max(*cleared) + cost;
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, cleared| *cleared > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(address: &str) -> Option<IpAddr> {
        address.parse().ok()
    }

    #[test]
    fn five_failures_stop_one_user_at_one_address_for_a_while() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for attempt in 1..=5 {
            assert!(throttle.wait(b"ann", at("1::1"), now).is_zero());
            throttle.fail(b"ann", at(&format!("1::{attempt}")), now);
        }
        let wait = throttle.wait(b"ann", at("1::9"), now);
        assert_eq!(wait, Duration::from_secs(30));
        assert!(throttle.wait(b"ann", at("1::9"), now + wait).is_zero());
        assert!(throttle.wait(b"ann", at("2::1"), now).is_zero());
        assert!(throttle.wait(b"bob", at("1::1"), now).is_zero());
        throttle.expire(now + 5 * wait);
        assert!(throttle.0.is_empty());
    }

    #[test]
    fn guesses_spread_over_users_or_addresses_are_stopped_too() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for attempt in 0..50 {
            throttle.fail(&[attempt], at("10.0.0.1"), now);
            throttle.fail(b"ann", at(&format!("10.1.0.{attempt}")), now);
        }
        assert!(!throttle.wait(b"bob", at("10.0.0.1"), now).is_zero());
        assert!(!throttle.wait(b"ann", at("10.2.0.1"), now).is_zero());
        assert!(throttle.wait(b"bob", at("10.2.0.1"), now).is_zero());
    }
}
