//! Queries, results, tickets and handles go only to their owner.

use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any,
    CommandPreparedStatementQuery, CommandStatementQuery, ProstMessageExt,
};
use arrow_flight::{Action, FlightDescriptor, Ticket};
use futures::TryStreamExt;
use prost::Message;
use tonic::{Code, Request};
use volley_client::Error;
use volley_net::{Purpose, Secret};

use super::{Secure, with_token};
use crate::harness::{ENDLESS, rows};

fn descriptor(command: impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}

fn query(sql: &str) -> FlightDescriptor {
    descriptor(CommandStatementQuery {
        query: sql.to_owned(),
        transaction_id: None,
    })
}

/// How many frames the ticket gets.
async fn redeem(cluster: &Secure, url: &str, request: Request<Ticket>) -> Result<usize, Code> {
    let frames = cluster
        .flight(url)
        .do_get(request)
        .await
        .map_err(|it| it.code())?;
    Ok(frames
        .into_inner()
        .try_collect::<Vec<_>>()
        .await
        .unwrap()
        .len())
}

#[tokio::test]
async fn a_query_is_seen_and_stopped_by_its_owner_and_by_admins() {
    let cluster = Secure::start(1, &[]);
    let (ann, writer, admin) = (
        cluster.session("ann").await,
        cluster.session("writer").await,
        cluster.session("admin").await,
    );
    let done = ann.0.submit("SELECT 7").await.unwrap().id();
    ann.0
        .attach(done)
        .await
        .unwrap()
        .rows()
        .await
        .unwrap()
        .collect_batches()
        .await
        .unwrap();
    let mut running = ann.0.submit(ENDLESS).await.unwrap();
    let id = running.id();

    let seen = "SELECT user_name, state FROM system.queries ORDER BY query_id";
    for session in [&ann, &admin] {
        session
            .eventually(seen, &["ann, finished", "ann, running"])
            .await;
        session
            .eventually("SELECT count(*) FROM system.tasks", &["2"])
            .await;
    }
    assert_eq!(writer.rows(seen).await, [""; 0]);
    assert_eq!(
        writer.rows("SELECT count(*) FROM system.tasks").await,
        ["0"]
    );
    admin
        .run("CREATE VIEW all_queries AS SELECT * FROM system.queries")
        .await;
    assert_eq!(writer.rows("SELECT count(*) FROM all_queries").await, ["0"]);
    assert!(
        writer
            .error(&format!("KILL QUERY {id}"))
            .await
            .contains("no query")
    );
    for id in [id, done] {
        assert!(!writer.0.cancel(id).await.unwrap());
        assert!(matches!(
            writer.0.progress(id).await,
            Err(Error::NotFound(_))
        ));
        for other in [&writer, &admin] {
            assert!(matches!(other.0.attach(id).await, Err(Error::NotFound(_))));
        }
    }

    admin.run(&format!("KILL QUERY {id}")).await;
    assert!(matches!(running.rows().await, Err(Error::Cancelled(_))));
    let again = ann.0.attach(done).await.unwrap().rows().await.unwrap();
    assert_eq!(rows(&again.collect_batches().await.unwrap()), ["7"]);
}

#[tokio::test]
async fn a_ticket_or_a_handle_is_of_no_use_to_another() {
    let cluster = Secure::start(1, &[]);
    let (ann, admin) = (cluster.token(&["ann"]), cluster.token(&["admin"]));
    let mut flight = cluster.flight(&cluster.url);

    let info = flight
        .get_flight_info(with_token(&ann, query("SELECT 7")))
        .await;
    let ticket = info
        .unwrap()
        .into_inner()
        .endpoint
        .remove(0)
        .ticket
        .unwrap();
    let as_user = |token| redeem(&cluster, &cluster.url, with_token(token, ticket.clone()));
    assert_eq!(as_user(&admin).await, Err(Code::PermissionDenied));
    assert_eq!(as_user(&ann).await, Ok(2));

    let prepare = ActionCreatePreparedStatementRequest {
        query: "SELECT 7".to_owned(),
        transaction_id: None,
    };
    let prepare = Action::new("CreatePreparedStatement", prepare.as_any().encode_to_vec());
    let mut answers = flight
        .do_action(with_token(&ann, prepare))
        .await
        .unwrap()
        .into_inner();
    let answer = Any::decode(answers.message().await.unwrap().unwrap().body).unwrap();
    let answer = ActionCreatePreparedStatementResult::decode(answer.value).unwrap();
    let run = descriptor(CommandPreparedStatementQuery {
        prepared_statement_handle: answer.prepared_statement_handle,
    });
    let refusal = flight
        .get_flight_info(with_token(&admin, run.clone()))
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    assert!(flight.get_flight_info(with_token(&ann, run)).await.is_ok());
}

#[tokio::test]
async fn an_executor_serves_only_sealed_tickets_and_only_to_their_owner() {
    let cluster = Secure::start(1, &[]);
    let (ann, admin) = (cluster.token(&["ann"]), cluster.token(&["admin"]));
    let mut request = with_token(&ann, query("SELECT 7"));
    request
        .metadata_mut()
        .insert("volley.parallel_results", "true".parse().unwrap());
    let info = cluster.flight(&cluster.url).get_flight_info(request).await;
    let endpoint = info.unwrap().into_inner().endpoint.remove(0);
    let (executor, ticket) = (&endpoint.location[0].uri, endpoint.ticket.unwrap());
    assert_ne!(*executor, cluster.url);

    assert_eq!(
        redeem(&cluster, executor, Request::new(ticket.clone())).await,
        Err(Code::Unauthenticated)
    );
    for url in [executor, &cluster.url] {
        let as_user = |token, ticket| redeem(&cluster, url, with_token(token, ticket));
        assert_eq!(
            as_user(&admin, ticket.clone()).await,
            Err(Code::PermissionDenied)
        );
        assert_eq!(as_user(&ann, ticket.clone()).await, Ok(2));

        // As a member of the cluster would ask for shuffle data, but without its secret.
        let (content, signature) = ticket.ticket.split_at(ticket.ticket.len() - 32);
        let ownerless = volley_proto::Ticket {
            owner: None,
            ..Message::decode(content).unwrap()
        };
        for forged in [
            ownerless.encode_to_vec(),
            [&ownerless.encode_to_vec(), signature].concat(),
            Secret::default().seal(Purpose::Ticket, &ownerless),
        ] {
            assert_eq!(
                as_user(&ann, Ticket::new(forged)).await,
                Err(Code::PermissionDenied)
            );
        }
    }
}
