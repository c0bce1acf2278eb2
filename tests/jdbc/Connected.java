import java.sql.Connection;
import java.sql.SQLException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/** Gives each test a connection, and so a session, of its own. */
abstract class Connected {
  Connection connection;

  @BeforeEach
  void connect() throws SQLException {
    connection = Jdbc.connect();
  }

  @AfterEach
  void disconnect() throws SQLException {
    connection.close();
  }
}
