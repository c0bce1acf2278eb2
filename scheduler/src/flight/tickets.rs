//! Planned statements between a client's `GetFlightInfo` and its `DoGet`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use arrow_flight::Ticket;
use parking_lot::Mutex;
use tonic::Status;
use uuid::Uuid;

use crate::statement::Answer;

const LIFETIME: Duration = Duration::from_secs(300);
const MAX_TICKETS: usize = 10_000;

#[derive(Default)]
pub struct Tickets(Mutex<HashMap<Uuid, (Answer, Instant)>>);

impl Tickets {
    pub fn issue(&self, answer: Answer) -> Result<Ticket, Status> {
        // Not every client asks for the rows of a statement that has none.
        if let Answer::Done = answer {
            return Ok(Ticket::new(Uuid::nil().as_bytes().to_vec()));
        }
        let mut tickets = self.0.lock();
        if tickets.len() >= MAX_TICKETS {
            let message = format!("{MAX_TICKETS} planned queries are waiting to be fetched");
            return Err(Status::unavailable(message));
        }
        let id = Uuid::new_v4();
        tickets.insert(id, (answer, Instant::now()));
        Ok(Ticket::new(id.as_bytes().to_vec()))
    }

    pub fn redeem(&self, ticket: &Ticket) -> Result<Answer, Status> {
        let answer = match Uuid::from_slice(&ticket.ticket) {
            Ok(id) if id.is_nil() => Some(Answer::Done),
            Ok(id) => self.0.lock().remove(&id).map(|(answer, _)| answer),
            Err(_) => None,
        };
        answer.ok_or_else(|| {
            Status::not_found(format!(
                "unknown ticket; a ticket is good once, within {LIFETIME:?}"
            ))
        })
    }

    pub fn expire(&self) {
        let mut tickets = self.0.lock();
        tickets.retain(|_, (_, issued)| issued.elapsed() < LIFETIME);
    }
}
