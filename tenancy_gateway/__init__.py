"""The data plane. It never calls the portal or its database, so inference goes on while they are down."""
