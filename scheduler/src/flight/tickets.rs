//! Planned statements between a client's `GetFlightInfo` and its `DoGet`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use arrow_flight::Ticket;
use parking_lot::Mutex;
use tonic::Status;
use uuid::Uuid;

use crate::statement::Answer;

const MAX_LIFETIME: Duration = Duration::from_secs(300);
const MAX_TICKETS: usize = 10_000;

pub struct Tickets {
    issued: Mutex<HashMap<Uuid, (Answer, Instant)>>,
    lifetime: Duration,
}

impl Tickets {
    pub fn new(idle_reader: Duration) -> Self {
        Self {
            issued: Mutex::default(),
            lifetime: MAX_LIFETIME.min(idle_reader),
        }
    }

    pub fn issue(&self, answer: Answer) -> Result<Ticket, Status> {
        // Not every client asks for the rows of a statement that has none.
        if let Answer::Done = answer {
            return Ok(Ticket::new(Uuid::nil().as_bytes().to_vec()));
        }
        let mut tickets = self.issued.lock();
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
            Ok(id) => self.issued.lock().remove(&id).map(|(answer, _)| answer),
            Err(_) => None,
        };
        answer.ok_or_else(|| {
            Status::not_found(format!(
                "unknown ticket; a ticket is good once, within {:?}",
                self.lifetime
            ))
        })
    }

    pub fn expire(&self) {
        let mut tickets = self.issued.lock();
        tickets.retain(|_, (_, issued)| issued.elapsed() < self.lifetime);
    }
}
