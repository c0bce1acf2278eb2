import static org.junit.jupiter.api.Assertions.assertEquals;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** A cluster that has TLS and users. */
@Tag("secure")
class LoginTest {
  private static final String PARTITIONS = "volley.shuffle_partitions";

  /** The ways for the user "reader" to log in. */
  enum Login {
    PASSWORD("user=reader&password=reader-password"),
    TOKEN("token=" + System.getProperty("volley.token"));

    final String properties;

    Login(String properties) {
      this.properties = properties;
    }
  }

  @ParameterizedTest
  @EnumSource
  void aReaderRunsQueries(Login login) throws SQLException {
    String sql = "SELECT sum(value) FROM range(9) WHERE value < ?";
    try (Connection connection = Jdbc.connect(login.properties);
        var below = connection.prepareStatement(sql)) {
      below.setLong(1, 5);
      assertEquals(List.of("10"), Jdbc.rows(below.executeQuery()));
      assertEquals(List.of("volley"), Jdbc.rows(connection.getMetaData().getCatalogs()));
    }
  }

  @ParameterizedTest
  @EnumSource
  void connectionsWithOneLoginHaveTheirOwnSettings(Login login) throws SQLException {
    try (Connection connection = Jdbc.connect(login.properties);
        Connection other = Jdbc.connect(login.properties)) {
      Jdbc.update(connection, "SET " + PARTITIONS + " = 5");
      assertEquals("null", Jdbc.setting(other, PARTITIONS));
      assertEquals("5", Jdbc.setting(connection, PARTITIONS));
    }
  }

  @ParameterizedTest
  @EnumSource
  void onlyAWriterCreatesAView(Login login) throws SQLException {
    String view = Jdbc.freshName();
    String create = "CREATE VIEW " + view + " AS SELECT 42";
    try (Connection reader = Jdbc.connect(login.properties);
        Connection writer = Jdbc.connect("user=writer", "password=writer-password")) {
      Jdbc.assertFails("role", () -> Jdbc.update(reader, create));
      assertEquals(0, Jdbc.update(writer, create));
      assertEquals("42", Jdbc.row(reader, "SELECT * FROM " + view));
    }
  }

  @ParameterizedTest
  @EnumSource
  void executorsServeParallelResults(Login login) throws Exception {
    try (Connection connection = Endpoints.connectInParallel(login.properties)) {
      Endpoints.assertAllRowsComeFromExecutors(connection);
    }
  }

  @Test
  void wrongCredentialsAreRefused() {
    Jdbc.assertFails("UNAUTHENTICATED", () -> Jdbc.connect("user=reader", "password=wrong"));
    Jdbc.assertFails("UNAUTHENTICATED", () -> Jdbc.connect("token=wrong"));
  }

  @Test
  void aConnectionWithNoLoginRunsNothing() throws SQLException {
    // With no credentials the driver makes no call until the first statement.
    try (Connection connection = Jdbc.connect()) {
      Jdbc.assertFails("needs a user", () -> Jdbc.row(connection, "SELECT 1"));
    }
  }
}
