"""The importer of Swagger 2.0 and OpenAPI 3 descriptions."""

from crank.protocols.rest.openapi.description import import_openapi

__all__ = ["import_openapi"]
