from tools.reference.page import PAGE, reference_page

PAGE.write_text(reference_page(), encoding="utf-8")
