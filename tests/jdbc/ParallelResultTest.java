import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.List;
import org.junit.jupiter.api.Test;

/** With volley.parallel_results, the driver fetches partitions straight from the executors. */
class ParallelResultTest {
  @Test
  void byDefaultAResultComesOverTheConnectionThatAskedForIt() throws Exception {
    try (Connection connection = Jdbc.connect("volley.small_query_bytes=0");
        Statement statement = connection.createStatement()) {
      ResultSet result = statement.executeQuery(Endpoints.GROUPS);
      assertEquals(List.of(List.of()), Endpoints.of(result));
      assertEquals(Endpoints.ALL.size(), Jdbc.rows(result).size());
    }
  }

  @Test
  void allRowsComeFromTheExecutors() throws Exception {
    try (Connection connection = Endpoints.connectInParallel()) {
      Endpoints.assertAllRowsComeFromExecutors(connection);
    }
  }

  /** The driver repeats the catalog option on its connection to each executor. */
  @Test
  void executorsAcceptTheCatalogOption() throws Exception {
    Connection connection = Endpoints.connectInParallel("catalog=volley");
    Endpoints.assertAllRowsComeFromExecutors(connection);
    // SessionTest shows why an older driver cannot close this one.
    if (!Jdbc.BEFORE_19) {
      connection.close();
    }
  }

  @Test
  void executorsConvertTypesToo() throws Exception {
    String sql =
        "SELECT arrow_cast(n, 'Utf8View'), arrow_cast(n + 200, 'UInt8')"
            + " FROM (SELECT DISTINCT value % 3 AS n FROM range(100000))";
    try (Connection connection = Endpoints.connectInParallel()) {
      List<String> rows = Jdbc.rows(connection, sql).stream().sorted().toList();
      assertEquals(List.of("0|200", "1|201", "2|202"), rows);
    }
  }

  /** The driver reads whichever endpoint is ready, so several would lose the order. */
  @Test
  void aSortedResultHasOneEndpoint() throws Exception {
    try (Connection connection = Endpoints.connectInParallel();
        Statement statement = connection.createStatement()) {
      assertEquals("true", Jdbc.setting(connection, "volley.parallel_results"));
      ResultSet result = statement.executeQuery(Endpoints.GROUPS + " ORDER BY n");
      assertEquals(1, Endpoints.of(result).size());
      assertIterableEquals(Endpoints.ALL, Jdbc.rows(result));
    }
  }
}
