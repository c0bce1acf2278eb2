import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.junit.jupiter.api.function.Executable;

/** Connects to the cluster that test_jdbc.py names in system properties, and reads results. */
final class Jdbc {
  static final URI SERVER = URI.create(System.getProperty("volley.url"));
  static final boolean BEFORE_19 =
      Integer.parseInt(System.getProperty("volley.driver").split("\\.")[0]) < 19;

  private Jdbc() {}

  /** Each property is written as in a URL: {@code name=value}. */
  static Connection connect(String... properties) throws SQLException {
    List<String> all = new ArrayList<>(List.of(properties));
    all.add(
        SERVER.getScheme().equals("grpc+tls")
            ? "tlsRootCerts=" + System.getProperty("volley.ca")
            : "useEncryption=false");
    return DriverManager.getConnection(
        "jdbc:arrow-flight-sql://" + SERVER.getAuthority() + "?" + String.join("&", all));
  }

  /** A name that no other test has used on this cluster, with whichever driver. */
  static String freshName() {
    return "n" + UUID.randomUUID().toString().replace("-", "");
  }

  static int update(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      return statement.executeUpdate(sql);
    }
  }

  /** Reads and closes a result. A row is its cells, or the named ones, with bars between them. */
  static List<String> rows(ResultSet result, String... columns) throws SQLException {
    try (result) {
      List<String> rows = new ArrayList<>();
      while (result.next()) {
        List<String> cells = new ArrayList<>();
        for (String column : columns) {
          cells.add(result.getString(column));
        }
        for (int i = 1; columns.length == 0 && i <= result.getMetaData().getColumnCount(); i++) {
          cells.add(result.getString(i));
        }
        rows.add(String.join("|", cells));
      }
      return rows;
    }
  }

  static List<String> rows(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      return rows(statement.executeQuery(sql));
    }
  }

  static String row(Connection connection, String sql) throws SQLException {
    List<String> rows = rows(connection, sql);
    assertEquals(1, rows.size(), sql);
    return rows.get(0);
  }

  static String setting(Connection connection, String name) throws SQLException {
    return row(connection, "SHOW " + name).split("\\|")[1];
  }

  /** The driver lets some of Flight's unchecked exceptions through, so any exception will do. */
  static void assertFails(String cause, Executable action) {
    Exception error = assertThrows(Exception.class, action);
    assertTrue(String.valueOf(error.getMessage()).contains(cause), error::toString);
  }
}
