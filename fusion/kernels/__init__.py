"""The compiled core, for the library and the service. It is no part of the public interface."""
