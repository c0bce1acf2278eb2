import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The driver only drops its stream, and the server must take that as a cancel. */
class CancelTest extends Connected {
  private final String label = Jdbc.freshName();
  private final String endless =
      "SELECT sum(value % 7) AS " + label + " FROM generate_series(1, 1000000000000000)";
  // A connection reads its results on one thread, which the endless query occupies.
  private Connection watcher;

  @BeforeEach
  void connectWatcher() throws SQLException {
    watcher = Jdbc.connect();
  }

  @AfterEach
  void freeTheExecutors() throws SQLException {
    for (String id : Jdbc.rows(watcher, recorded("query_id") + " AND state = 'running'")) {
      Jdbc.update(watcher, "KILL QUERY " + id);
    }
    watcher.close();
  }

  @Test
  void cancelStopsARunningQuery() throws Exception {
    try (Statement statement = connection.createStatement()) {
      FutureTask<List<String>> query =
          new FutureTask<>(() -> Jdbc.rows(statement.executeQuery(endless)));
      new Thread(query).start();
      awaitState("running");
      // The driver ignores a cancel that comes before it has opened the stream.
      for (int tries = 0; tries < 100 && !query.isDone(); tries++) {
        statement.cancel();
        Thread.sleep(50);
      }
      assertThrows(ExecutionException.class, () -> query.get(10, TimeUnit.SECONDS));
      awaitState("cancelled");
    }
    assertEquals("3", Jdbc.row(connection, "SELECT sum(value) FROM range(3)"));
  }

  @Test
  void aTimeoutStopsARunningQuery() throws Exception {
    // After a timeout the driver keeps the stream open until the statement is closed.
    try (Statement statement = connection.createStatement()) {
      statement.setQueryTimeout(1);
      Jdbc.assertFails("timed out", () -> statement.executeQuery(endless));
    }
    awaitState("cancelled");
    assertEquals("3", Jdbc.row(connection, "SELECT sum(value) FROM range(3)"));
  }

  private String recorded(String column) {
    return "SELECT " + column + " FROM system.queries WHERE sql = '" + endless + "'";
  }

  private void awaitState(String state) throws Exception {
    Instant deadline = Instant.now().plusSeconds(15);
    List<String> states;
    do {
      Thread.sleep(20);
      states = Jdbc.rows(watcher, recorded("state"));
    } while (!states.equals(List.of(state)) && Instant.now().isBefore(deadline));
    assertEquals(List.of(state), states);
  }
}
