//! The parts of Flight SQL that no driver under test calls, through Arrow's own client.

use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, Any, CommandGetXdbcTypeInfo, ProstMessageExt,
};
use arrow_flight::{Action, CancelStatus};
use futures::TryStreamExt;
use prost::Message;
use tonic::transport::Channel;
use volley_net::Tls;

use crate::harness::{Cluster, ENDLESS, rows};

fn client(cluster: &Cluster) -> FlightSqlServiceClient<Channel> {
    let endpoint = volley_net::endpoint(&cluster.url, &Tls::default());
    FlightSqlServiceClient::new(endpoint.unwrap().connect_lazy())
}

#[tokio::test]
async fn every_listed_type_can_be_cast_to() {
    let cluster = Cluster::start(1).await;
    let (mut client, session) = (client(&cluster), cluster.session().await);
    let info = client
        .get_xdbc_type_info(CommandGetXdbcTypeInfo::default())
        .await;
    let ticket = info.unwrap().endpoint.remove(0).ticket.unwrap();
    let batches: Vec<_> = client
        .do_get(ticket)
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    let names = rows(&[batches[0].project(&[0]).unwrap()]);
    assert_eq!(names.len(), 14);
    for name in names {
        assert_eq!(
            session.rows(&format!("SELECT CAST(NULL AS {name})")).await,
            ["NULL"]
        );
    }
}

#[tokio::test]
async fn the_earlier_form_of_cancel_works_too() {
    let cluster = Cluster::start(1).await;
    let mut client = client(&cluster);
    let info = client.execute(ENDLESS.to_owned(), None).await.unwrap();
    let stream = client
        .do_get(info.endpoint[0].ticket.clone().unwrap())
        .await
        .unwrap();
    let cancel = ActionCancelQueryRequest {
        info: info.encode_to_vec().into(),
    };
    let cancel = Action::new("CancelQuery", cancel.as_any().encode_to_vec());
    let answer = client
        .do_action(cancel)
        .await
        .unwrap()
        .message()
        .await
        .unwrap()
        .unwrap();
    let answer = ActionCancelQueryResult::decode(Any::decode(answer.body).unwrap().value);
    assert_eq!(answer.unwrap().result, CancelStatus::Cancelled as i32);
    let ending = stream.try_collect::<Vec<_>>().await.unwrap_err();
    assert!(ending.to_string().contains("cancelled"), "{ending}");
}
