import static org.junit.jupiter.api.Assertions.assertEquals;

import java.sql.Connection;
import java.sql.SQLException;
import org.junit.jupiter.api.Test;

/** A connection is a session, and its URL can give it settings. */
class SessionTest extends Connected {
  private static final String PARTITIONS = "volley.shuffle_partitions";

  @Test
  void aSettingLastsForItsConnectionAlone() throws SQLException {
    Jdbc.update(connection, "SET " + PARTITIONS + " = 5");
    try (Connection other = Jdbc.connect()) {
      assertEquals("null", Jdbc.setting(other, PARTITIONS));
    }
    assertEquals("5", Jdbc.setting(connection, PARTITIONS));
  }

  @Test
  void aUrlPropertyIsASettingThatSetOverrides() throws SQLException {
    try (Connection tuned = Jdbc.connect(PARTITIONS + "=5")) {
      assertEquals("5", Jdbc.setting(tuned, PARTITIONS));
      // The driver sends the property again with every call.
      Jdbc.update(tuned, "SET " + PARTITIONS + " = 7");
      assertEquals("7", Jdbc.setting(tuned, PARTITIONS));
    }
    assertEquals("null", Jdbc.setting(connection, PARTITIONS));
  }

  @Test
  void anUnknownSettingInTheUrlIsNamed() {
    Jdbc.assertFails(
        "no_such_setting",
        () -> {
          try (Connection mistyped = Jdbc.connect("volley.no_such_setting=1")) {
            Jdbc.row(mistyped, "SELECT 1");
          }
        });
  }

  @Test
  void theUrlNamesTheDefaultSchema() throws SQLException {
    String schema = Jdbc.freshName();
    Jdbc.update(connection, "CREATE SCHEMA " + schema);
    Jdbc.update(connection, "CREATE VIEW " + schema + ".here AS SELECT 42");
    try (Connection inside = Jdbc.connect("schema=" + schema)) {
      assertEquals("42", Jdbc.row(inside, "SELECT * FROM here"));
    }
    Jdbc.assertFails("here' not found", () -> Jdbc.row(connection, "SELECT * FROM here"));
  }

  @Test
  void theUrlNamesTheCatalog() throws SQLException {
    Connection named = Jdbc.connect("catalog=volley");
    Jdbc.update(named, "SET " + PARTITIONS + " = 5");
    assertEquals("5", Jdbc.setting(named, PARTITIONS));
    if (Jdbc.BEFORE_19) {
      // The driver closes the session twice, the second time on a channel that it has shut.
      Jdbc.assertFails("Channel shutdown", named::close);
    } else {
      named.close();
    }
  }

  @Test
  void anUnknownCatalogIsRefused() {
    Jdbc.assertFails("no_such_catalog", () -> Jdbc.connect("catalog=no_such_catalog"));
  }

  @Test
  void setCatalogKeepsTheSession() throws SQLException {
    Jdbc.update(connection, "SET " + PARTITIONS + " = 5");
    connection.setCatalog("volley");
    assertEquals("volley", connection.getCatalog());
    assertEquals("5", Jdbc.setting(connection, PARTITIONS));
  }
}
